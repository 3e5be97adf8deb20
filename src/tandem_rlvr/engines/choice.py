"""Choosing the engine that a team runs on."""

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models.families import why_untested
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape

ENGINES = ("auto", "relay", "paired")


def why_not_paired(first: Model, second: Model) -> str | None:
    """Return why the paired engine cannot hold these two models of one tokenizer, or None if it can."""
    for model in (first, second):
        if obstacle := why_untested(model):
            return f"{model.name} is untested, as {obstacle}"
        if model.config.get("quantization_config"):
            return f"{model.name} is quantised"
        if obstacle := why_no_body(model.name, Shape.of(model)):
            return obstacle
    if first.end_of_text_ids != second.end_of_text_ids:
        return "the two models end a text with different tokens"
    return None


def why_no_body(name: str, shape: Shape) -> str | None:
    """Return why a model of this shape cannot be one of the paired engine's two bodies, or None if it can."""
    if shape.linear:
        return f"{name} has a recurrent state, which vLLM cannot keep for a body that lags behind"
    return f"{name} has experts" if shape.experts > 1 else None


def choose_engine(
    asked: str, schedule: Schedule, obstacle: str | None, one_gpu: bool = False, for_relay: str | None = None
) -> tuple[str, str]:
    """Return the engine to use, and the reason for it.

    `obstacle` is what `why_not_paired` says. `for_relay` is a reason to prefer the relay. It counts only if turns are
    long, as only then is the relay nearly as fast.
    """
    if asked not in ENGINES:
        raise TandemError(f"Unknown engine {asked!r}. Choose from: {', '.join(ENGINES)}.")
    if asked == "paired" and obstacle:
        raise TandemError(f"The paired engine cannot hold this pair: {obstacle}. Use the relay engine.")
    if asked != "auto":
        return asked, "as asked"
    if obstacle:
        return "relay", f"{'slow for short turns, but ' * schedule.has_short_turns}paired is out: {obstacle}"
    if one_gpu:
        return "paired", "one GPU"
    if schedule.has_short_turns:
        return "paired", "short turns"
    return ("relay", for_relay) if for_relay else ("paired", "the faster")
