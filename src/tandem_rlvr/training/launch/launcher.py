"""`tandem train`: check the run, describe it in its folder, and start the driver."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from omegaconf import OmegaConf

from tandem_rlvr.core.files import exclusive, is_among, require_no_input, write_json
from tandem_rlvr.core.imports import imports_hash
from tandem_rlvr.core.problem import Problem, columns_hash, content_hash
from tandem_rlvr.data.reading import hub
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.folder import FORMAT_VERSION, RunFolder
from tandem_rlvr.sampling.recipe import DEFAULT_EVALUATIONS
from tandem_rlvr.stack import versions
from tandem_rlvr.tasks.environments.session import CLOSING_SECONDS
from tandem_rlvr.tasks.task import grading_rules
from tandem_rlvr.training.config.for_verl import further_config, require_verl_accepts, verl_config
from tandem_rlvr.training.launch import building, data, fit, forecast, processes, resume, supervisor, tracking
from tandem_rlvr.training.launch.banner import banner
from tandem_rlvr.training.launch.overlap import COMPARED_WITH
from tandem_rlvr.training.launch.preflight import Plan, Preflight, busy
from tandem_rlvr.training.progress import time_limit

DRIVER = "tandem_rlvr.training.backend.driver"


def dry_run(recipe: str, overrides: Sequence[str], output: Literal["summary", "settings", "json"] = "summary") -> None:
    """Check a run, and print what it needs and what could not be checked. "settings" adds all of those, as YAML."""
    preflight = Preflight(dry=True)
    with redirect_stdout(sys.stderr):  # a script may read the output, and a reader or a user's file may print
        plan = preflight.plan(recipe, overrides)
    if plan.data:
        _copies_to_write(plan, plan.data)
        if plan.run.has_begun():
            resume.require_same_run(plan.run, _describe(plan, plan.data), plan.settings)
            if not plan.run.is_finished(plan.settings.trainer.total_training_steps):
                plan.run.require_resumable()
    require_verl_accepts(verl_config(plan.settings, plan.run, {"senior": "", "junior": ""}))
    for role in plan.settings.further_trained:
        require_verl_accepts(further_config(plan.settings, plan.run, role, model_folder=""))
    if output == "json":
        print(json.dumps(forecast.figures(plan, preflight.remarks)))
        return
    print(forecast.summary(plan, preflight.remarks))
    if output == "settings":
        print(OmegaConf.to_yaml(plan.settings.as_tree()), end="")


def train(recipe: str, overrides: Sequence[str], driver: str = DRIVER) -> RunFolder:
    """Train with a recipe, and return the run's folder once the run has ended well."""
    print(f"Checking the settings, models and problems of {recipe}", flush=True)
    plan = _plan_with_defaults_built(recipe, overrides)
    settings, run, prepared = plan.settings, plan.run, plan.data
    assert prepared
    print(banner(plan), flush=True)
    wandb_mode = tracking.wandb_mode(settings)
    if not run.is_finished(settings.trainer.total_training_steps):
        print(fit.table(plan.needs), flush=True)
        if settings.tandem.check_fit:
            fit.require(plan.needs)
    for model in (*plan.models.values(), *plan.role_models.values()):
        model.fetch_weights()

    with exclusive(run.path / ".lock", busy(run)) as lock:
        rows = None
        if plan.is_waiting_for_rows:
            resume.require_same_run(run, _describe(plan, prepared), settings)
            print("Building its rows. What is sampled for them is kept, and a rerun goes on from there.", flush=True)
            by_role = {plan.recipe.senior_role: plan.models["senior"], **plan.role_models}
            rows = building.build(plan.recipe, settings, prepared, by_role, plan.validation_reward)
            plan = plan.with_rows(len(rows.train))
            settings = plan.settings
            if settings.tandem.check_fit:  # only now is the number of saves known
                fit.require([fit.on_disk(replace(plan.footprint, settings=settings))])
        description = _describe(plan, prepared)
        resume.require_same_run(run, description, settings)
        if run.is_finished(settings.trainer.total_training_steps):
            run.finish_saves()
            done = run.steps_done()
            print(f"This run already has {done} steps. Raise TOTAL_STEPS to go on, or set EXP_NAME for a new one.")
            return run
        copies = _copies_to_write(plan, prepared)
        description |= resume.history(run, description)
        description[tracking.WANDB_ID] = tracking.wandb_id(run)
        done = run.rewind()
        write_json(run.description_file, description)  # first, as it marks the folder as ours
        if "test" not in prepared.problems and not settings.tandem.builds_rows:
            run.problems_file("test").unlink(missing_ok=True)  # of an earlier launch that never took a step
        for name in copies:
            write_parquet(run.problems_file(name), prepared.problems[name])
        if rows:
            rows.write(run)
        print(f"{f'Resuming after step {done}' if done else 'Starting'}; the first step is a few minutes away.")
        variables = processes.driver_variables(settings, run, plan.gpus) | tracking.wandb_variables(wandb_mode, run)
        with nullcontext() if rows else time_limit.refusing_endless_requeues(run):  # rows are progress too
            supervisor.run_driver(driver, run, variables, lock, CLOSING_SECONDS if plan.environment else 0)
    return run


def _plan_with_defaults_built(recipe: str, overrides: Sequence[str]) -> Plan:
    """Check the run. A default model that takes long to build is built only once the run has passed without it."""
    plan = Preflight(dry=False).plan(recipe, overrides)
    if not plan.draft.awaited:
        return plan
    if plan.settings.tandem.check_fit:
        fit.require(plan.needs)
    for awaited in plan.draft.awaited:
        awaited.build()
    return Preflight(dry=False).plan(recipe, overrides)


def _copies_to_write(plan: Plan, prepared: data.RunData) -> list[str]:
    """Return the purposes whose problems must be copied into the run folder.

    A copy that is itself an input stays as it is.
    """
    run, files = plan.run, plan.settings.data
    inputs = data.entries(files.train_files) + data.entries(files.val_files or [])
    inputs += data.entries(plan.settings.tandem.test_files or [])
    if not run.has_begun():
        for name in prepared.problems:
            require_no_input(run.problems_file(name), inputs)
    return [name for name in prepared.problems if not is_among(run.problems_file(name), inputs)]


def _describe(plan: Plan, prepared: data.RunData) -> dict[str, Any]:
    """Return the content of run.json."""
    columns_are_read = (
        plan.recipe.file
        or plan.reward.function
        or plan.validation_reward.function
        or plan.reward.weights
        or plan.recipe.build_rows
        or plan.task
        or plan.environment
    )

    def summary(problems: list[Problem]) -> dict[str, Any]:
        columns = {"columns_sha256": columns_hash(problems)} if columns_are_read else {}
        return {"problems": len(problems), "sha256": content_hash(problems)} | columns

    def located(models: dict[str, Model]) -> dict[str, Any]:
        return {role: model.identity() | {"folder": str(model.folder)} for role, model in models.items()}

    return {
        "format_version": FORMAT_VERSION,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions.versions(),
        "commit": versions.commit(),
        "grader": grading_rules(prepared.tasks),
        **plan.isolation,
        "reader": prepared.reader_rule,
        "recipe": plan.recipe.file,
        "takes_turns": bool(plan.settings.team) and plan.recipe.takes_turns,
        "evaluated_as": plan.recipe.reference if plan.recipe.evaluations is not DEFAULT_EVALUATIONS else None,
        "task": plan.task and {"name": plan.task.name, "sha256": plan.task.sha256},
        "environment": plan.environment and plan.environment.identity(),
        "reward_sha256": plan.reward.sha256,
        "val_reward_sha256": plan.validation_reward.sha256,
        "imports_sha256": _imports_of(plan),
        "models": located(plan.models),
        "role_models": located(plan.role_models),
        "senior_role": plan.recipe.senior_role,
        "data": {name: summary(problems) for name, problems in prepared.problems.items()},
        COMPARED_WITH: list(prepared.compared_with),
        "hub_commits": hub.commits_read(),
        "examples": prepared.examples,
        "settings": plan.settings.as_tree(),
    }


def _imports_of(plan: Plan) -> dict[str, str]:
    """Return a hash of the user's other modules for each of their files that imports any."""
    file, team = plan.recipe.file, plan.settings.team
    schedule = team.schedule.name.rpartition(":")[0] if team and team.schedule.sha256 else None
    found = {
        "recipe": file and imports_hash(Path(file["path"])),
        "schedule": schedule and imports_hash(Path(schedule)),
        "task": plan.task and plan.task.imports_sha256,
        "environment": plan.environment and plan.environment.imports_sha256,
        "reward": plan.reward.imports_sha256,
        "validation's reward": plan.validation_reward.imports_sha256,
    }
    return {what: digest for what, digest in found.items() if isinstance(digest, str) and digest}
