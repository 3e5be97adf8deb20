"""Deciding whether a launch continues the run in its folder, and what that run keeps."""

import os
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import label
from tandem_rlvr.data.reading.reader import READER_RULE, read_stored
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.folder import RunFolder, models_of
from tandem_rlvr.training.config.identity import THE_RECIPE, identity
from tandem_rlvr.training.config.idle import why_idle
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.overlap import COMPARED_WITH


def model_of(run: RunFolder, role: str, name: str) -> Model:
    """Find a role's model.

    A run that has begun keeps the commit that it began with, even if a branch or a pin has moved.
    """
    recorded = models_of(run.description()).get(role, {}) if run.has_begun() else {}
    return Model.find(name, recorded["revision"] if recorded.get("name") == name else None)


def problems_begun_with(draft: Draft) -> data.RunData | None:
    """Return the run's own copies of its problems, if the reader's rule has changed since it began but its files have
    not.
    """
    run, now = draft.run, draft.settings().data
    if not run.has_begun() or not run.problems_file("train").exists():
        return None
    description = run.description()
    rule, before = description["reader"], description["settings"]["data"]
    val_files = now.val_files if "data.val_files" in draft.chosen else before["val_files"]
    names = data.entries(now.train_files) + data.entries(val_files or [])
    if rule == READER_RULE or names != data.entries(before["train_files"]) + data.entries(before["val_files"]):
        return None
    written = run.problems_file("train").stat().st_mtime
    if set(data.GENERATED_SETS) & set(names) or any(
        os.path.exists(name) and os.path.getctime(name) >= written for name in names
    ):
        return None
    note(f"this run began under an earlier rule of the reader, and keeps the problems in {run.path / 'data'}.")
    problems = {name: read_stored(run.problems_file(name)) for name in description["data"]}
    return data.RunData(problems, description["examples"], val_files, rule, description[COMPARED_WITH])


def earlier_graders(run: RunFolder, present: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each grader that the run had before the present one, with the last step that it graded."""
    if not run.has_begun():
        return []
    description, step = run.description(), run.steps_done()
    earlier = description["earlier_graders"]
    if not step or description["grader"] == present:
        return earlier
    note(f"steps up to {step} were graded by {description['grader']}, and later ones will be by {present}.")
    return [*earlier, description["grader"] | {"until_step": step}]


def history(run: RunFolder, description: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of run.json that a resumed run carries on: what it began with, and has since replaced."""
    before = run.description() if run.has_begun() else {}
    recipes = before.get("earlier_recipes", [])
    if before.get("recipe") and description["recipe"] and before["recipe"]["sha256"] != description["recipe"]["sha256"]:
        recipes = [*recipes, before["recipe"] | {"until_step": run.steps_done()}]
    graders = earlier_graders(run, description["grader"])
    return {"earlier_graders": graders, "earlier_recipes": recipes, "kept_defaults": before.get("kept_defaults", {})}


def require_same_run(run: RunFolder, description: dict[str, Any], settings: Settings) -> None:
    if not run.has_begun():
        return
    earlier = run.description()
    before, now = identity(earlier, description), identity(description, earlier)
    if settings.tandem.accept_changed_recipe and before.get(THE_RECIPE) and now.get(THE_RECIPE):
        before[THE_RECIPE] = now[THE_RECIPE]
    changes = [
        f"  {label(key)}: was {before.get(key)}, now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not why_idle(key, settings)
    ]
    if changes:
        remedy = "Set another EXP_NAME."
        if before.get(THE_RECIPE) != now.get(THE_RECIPE):
            remedy += " If the recipe still trains as it did, go on with tandem.accept_changed_recipe=true."
        if any(before.get(key) != now[key] for key in now if key.endswith(" problems")):
            remedy += f" The problems that it began with are in {run.path / 'data'}, for TRAIN_FILES and the like."
        raise TandemError("\n".join([f"{run.path} holds a run with other settings:", *changes, remedy]))


def require_refreshed_junior(run: RunFolder, settings: Settings) -> None:
    done = run.steps_done()
    step = settings.team.refreshed_at(done) if settings.team and done < settings.trainer.total_training_steps else 0
    if step and not run.has_weights(step) and not run.unfinished_weights(step).exists():
        raise TandemError(f"The run cannot resume, as its junior is {run.weights(step)}, which is gone.")
