"""Choosing the engine that a team runs on."""

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models.model import Model

ENGINES = ("auto", "relay", "paired")
PAIRABLE = ("LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")


def why_not_paired(first: Model, second: Model) -> str | None:
    """Return why the paired engine cannot hold these two models, or None if it can.

    vLLM builds attention metadata from one model's sizes, so the two must have the same shape.
    """
    for name, value in first.shape.items():
        if value != second.shape[name]:
            return f"the two models differ in {name} ({value} and {second.shape[name]})"
    if first.shape["architecture"] not in PAIRABLE:
        return f"it supports {', '.join(PAIRABLE)}, not {first.shape['architecture']}"
    for model in (first, second):
        if model.config.get("quantization_config") or model.config.get("use_sliding_window"):
            return f"{model.name} is quantised or has sliding-window attention"
    if first.end_of_text_ids != second.end_of_text_ids:
        return "the two models end a text with different tokens"
    return None


def choose_engine(
    asked: str, schedule: Schedule, obstacle: str | None, one_gpu: bool = False, for_relay: str | None = None
) -> tuple[str, str]:
    """Return the engine to use, and the reason for it.

    `obstacle` is what `why_not_paired` says. `for_relay` is a reason to prefer the relay. It counts only if turns are
    long, as only then is the relay nearly as fast.
    """
    if asked not in ENGINES:
        raise TandemError(f"Unknown engine {asked!r}. Choose from: {', '.join(ENGINES)}.")
    if one_gpu and (obstacle or asked == "relay"):
        cause = f"which cannot hold this pair: {obstacle}" if obstacle else "not relay"
        raise TandemError(f"Training on one GPU needs the paired engine, {cause}. ENGINE=relay needs two GPUs.")
    if asked == "paired" and obstacle:
        raise TandemError(f"The paired engine cannot hold this pair: {obstacle}. Use the relay engine.")
    if asked != "auto":
        return asked, "as asked"
    if one_gpu:
        return "paired", "one GPU"
    if obstacle:
        return "relay", f"{'slow for short turns, but ' * schedule.has_short_turns}paired is out: {obstacle}"
    if schedule.has_short_turns:
        return "paired", "short turns"
    return ("relay", for_relay) if for_relay else ("paired", "the faster")
