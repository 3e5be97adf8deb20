"""Teaching a generator to write in Tango's steps, for `tandem warm-up` and for the default generator on GPUs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr import BuiltOnDemand, Problem
from tandem_rlvr.core.files import exclusive
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.training.warm_up.folder import WarmUpFolder, WarmUpSettings

from . import steps

# The paper's demonstrations are by a 70B teacher. These are MATH's own solutions, for about two passes.
SOURCE, USUAL = "math_train", WarmUpSettings(steps=200)
SAVE_EVERY = 100


def on_demand(model: str, source: str = SOURCE, settings: WarmUpSettings = USUAL) -> BuiltOnDemand:
    """Return the model as it is after a warm-up. The first launch that needs it teaches it, and all others share it."""
    out = (data_root() / "taught_steps" / Path(model).name).absolute()
    build = partial(_teach_once, model, source, settings, out)
    return BuiltOnDemand(WarmUpFolder(out).model, build, stand_in=model, fetch=partial(_fetch, source))


def _fetch(source: str) -> None:
    from .demonstrations import problems_in

    problems_in(source, drop_odd_rows=False)


def _teach_once(model: str, source: str, settings: WarmUpSettings, out: Path) -> None:
    with exclusive(out.parent / f".{out.name}.lock", f"Waiting for another launch to teach {model}", wait=True):
        if not WarmUpFolder(out).model.exists():
            teach(model, source, settings, out)


def teach(
    model: str,
    source: str,
    settings: WarmUpSettings,
    out: Path,
    teacher: str | None = None,
    save_every: int = SAVE_EVERY,
    drop_odd_rows: bool = False,
) -> Path:
    """Fine-tune the model on the solutions in `source`, or on a teacher's. Return the folder of the result."""
    from tandem_rlvr.models.model import Model
    from tandem_rlvr.training.warm_up.launcher import warm_up

    from . import demonstrations

    student = Model.find(model).with_template(steps.GENERATOR_TEMPLATE)
    writer = Model.find(teacher) if teacher else None

    def rows(problems: list[Problem], most_tokens: int) -> Iterator[dict[str, Any]]:
        if writer:
            most = settings.steps * settings.batch
            problems = demonstrations.answered_by(writer, problems, most, settings.max_length // 2)
        return demonstrations.demonstrations(problems, student, most_tokens)

    problems = demonstrations.problems_in(source, drop_odd_rows)
    return warm_up(source, problems, rows, student, writer, settings, out, save_every)
