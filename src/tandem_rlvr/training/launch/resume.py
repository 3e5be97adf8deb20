"""Whether a launch continues the run that its folder holds."""

import os
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.runs import RunFolder, models_of
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import label
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.reading.reader import READER_RULE, read_problems
from tandem_rlvr.tasks.sets import arithmetic
from tandem_rlvr.training.config.identity import identity
from tandem_rlvr.training.config.idle import why_idle
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.overlap import COMPARED_WITH


def model_of(run: RunFolder, role: str, name: str) -> Model:
    """A run that has begun keeps its weights, wherever a branch or a pin has moved."""
    recorded = models_of(run.description()).get(role, {}) if run.has_begun() else {}
    return Model.find(name, recorded["revision"] if recorded.get("name") == name else None)


def problems_begun_with(draft: Draft) -> data.RunData | None:
    """The run's own copies, if it began under an earlier rule of the reader and its files have not changed since."""
    run, now = draft.run, draft.settings().data
    if not run.has_begun() or not run.problems_file("train").exists():
        return None
    description = run.description()
    rule, before = description.get("reader", 1), description["settings"]["data"]
    val_files = now.val_files if "data.val_files" in draft.chosen else before["val_files"]
    names = data.entries(now.train_files) + data.entries(val_files or [])
    if rule == READER_RULE or names != data.entries(before["train_files"]) + data.entries(before["val_files"]):
        return None
    written = run.problems_file("train").stat().st_mtime
    if arithmetic.NAME in names or any(os.path.exists(name) and os.path.getctime(name) >= written for name in names):
        return None
    note(f"this run began under an earlier rule of the reader, and keeps the problems in {run.path / 'data'}.")
    problems = {
        name: read_problems(str(run.problems_file(name)), answers_optional=True) for name in description["data"]
    }
    return data.RunData(problems, description.get("examples", []), val_files, rule, description.get(COMPARED_WITH, ()))


def earlier_graders(run: RunFolder, present: dict[str, Any]) -> list[dict[str, Any]]:
    """Each grader that the run has had before the present one, with the last step that it graded."""
    if not run.has_begun():
        return []
    description, step = run.description(), run.steps_done()
    earlier = description.get("earlier_graders", [])
    if not step or description["grader"] == present:
        return earlier
    note(f"steps up to {step} were graded by {description['grader']}, and later ones will be by {present}.")
    return [*earlier, description["grader"] | {"until_step": step}]


def require_same_run(run: RunFolder, description: dict[str, Any], settings: Settings) -> None:
    if not run.has_begun():
        return
    earlier = run.description()
    before, now = identity(earlier, description), identity(description, earlier)
    changes = [
        f"  {label(key)}: was {before.get(key)}, now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not why_idle(key, settings)
    ]
    if changes:
        remedy = "Set another EXP_NAME."
        if any(before.get(key) != now[key] for key in now if key.endswith(" problems")):
            remedy += f" The problems that it began with are in {run.path / 'data'}, for TRAIN_FILES and the like."
        raise TandemError("\n".join([f"{run.path} holds a run with other settings:", *changes, remedy]))


def require_refreshed_junior(run: RunFolder, settings: Settings) -> None:
    done = run.steps_done()
    step = settings.team.refreshed_at(done) if settings.team and done < settings.trainer.total_training_steps else 0
    if step and not run.has_weights(step) and not run.unfinished_weights(step).exists():
        raise TandemError(f"The run cannot resume, as its junior is {run.weights(step)}, which is gone.")
