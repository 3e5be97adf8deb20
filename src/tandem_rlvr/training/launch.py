"""`tandem train`: check everything that can be checked, describe the run in its folder, and start the driver."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.errors import TandemError
from tandem_rlvr.files import exclusive, is_among, require_no_input, require_unlocked, write_json
from tandem_rlvr.grading.grader import grader_identity
from tandem_rlvr.models import Model, require_same_token_ids
from tandem_rlvr.problems import arithmetic
from tandem_rlvr.problems.problem import Problem, content_hash, write_parquet
from tandem_rlvr.resources.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.runs import FORMAT_VERSION, RunFolder
from tandem_rlvr.stack import environment, hardware, versions
from tandem_rlvr.training import checks, console, data, fit, processes, resume, rewards, settings, supervisor, variables
from tandem_rlvr.training.footprint import Footprint
from tandem_rlvr.training.settings import Config, Settings


def dry_run(arm: str, overrides: Sequence[str]) -> None:
    """Prints valid YAML. Needs neither the hardware nor the data, and of a default model nothing."""
    resolved = _resolve(arm, overrides)
    config = resolved.config
    team, senior = config.tandem.team, config.actor_rollout_ref.model.path
    two_models = team and team.junior != senior
    reason = _settle(resolved, why_not_paired(Model.find(senior), Model.find(team.junior)) if two_models else None)
    print("\n".join(f"# {line}" for line in f"{console.banner(config, reason)}\n{_dry_estimate(config)}".splitlines()))
    print(OmegaConf.to_yaml(config, resolve=True), end="")


def _dry_estimate(config: Config) -> str:
    names = config.actor_rollout_ref.model.path, config.tandem.team and config.tandem.team.junior
    try:
        senior, junior = (name and (DEFAULT_SHAPES.get(name) or Shape.of(Model.find(str(name)))) for name in names)
    except TandemError as error:
        return f"  no estimate  {error}"
    _fit_sync_bucket(config, senior)
    prompt = arithmetic.PROMPT_TOKENS if config.data.train_files == arithmetic.NAME else config.data.max_prompt_length
    gpus, remarks = [], []
    try:
        gpus = hardware.usable_gpus() if settings.device(config) == "gpu" else []
    except TandemError as error:  # as on a login node
        remarks = [str(error)]
    needs = fit.needs(Footprint(config, senior, junior, prompt), gpus)
    return "\n  ".join([fit.table(needs), *remarks, *fit.shortfalls(needs)])


def train(arm: str, overrides: Sequence[str], driver: str = "tandem_rlvr.training.driver") -> RunFolder:
    resolved = _resolve(arm, overrides)
    config = resolved.config
    device = settings.device(config)
    print(f"{arm}: profile {config.tandem.profile}", flush=True)
    checks.check_settings(config)
    run = RunFolder(Path(config.trainer.default_local_dir))
    run.require_ours()
    gpus = hardware.usable_gpus() if device == "gpu" else []
    if device == "gpu":
        checks.check_card_count(config, gpus)
    checks.check_cluster(config)
    environment.require_stack(device)
    reward = config.reward.custom_reward_function
    reward_hash = rewards.checked_file(reward.path, reward.name, dict(reward.get("reward_kwargs") or {}))
    models = _find_models(config)
    senior, junior = models["senior"], models.get("junior")
    reason = _settle(resolved, why_not_paired(senior, junior) if junior else None)
    if device == "gpu":
        checks.check_card_count(config, gpus)
        checks.check_card_precision(config, gpus)
    checks.check_sharding(config, models.values())
    _fit_sync_bucket(config, Shape.of(senior))
    prepared = resume.problems_begun_with(resolved) or data.prepare(resolved, senior)
    problems = prepared.problems
    senior.require_template_takes([problem.messages for found in problems.values() for problem in found])
    _settle_length(resolved, len(problems["train"]))
    print(console.banner(config, reason, {name: len(found) for name, found in problems.items()}), flush=True)
    busy = f"Another launch is training in {run.path}. Set another EXP_NAME."
    require_unlocked(run.path / ".lock", busy)  # or the memory that it holds would get the blame
    if run.steps_done() < config.trainer.total_training_steps:
        shapes = Shape.of(senior), Shape.of(junior) if junior else None
        needs = fit.needs(Footprint(config, *shapes, prepared.longest_prompt(senior)), gpus)
        print(fit.table(needs), flush=True)
        if config.tandem.check_fit:
            fit.require(needs)
    for model in models.values():
        model.fetch_weights()

    with exclusive(run.path / ".lock", busy) as lock:
        description = _describe(config, models, problems) | {
            "reward_sha256": reward_hash,
            "examples": prepared.examples,
            "reader": prepared.reader_rule,
        }
        resume.require_same_run(run, description)
        if (done := run.steps_done()) >= config.trainer.total_training_steps:
            run.finish_saves()
            print(f"This run already has {done} steps. Raise TOTAL_STEPS to go on, or set EXP_NAME for a new one.")
        else:
            copies = _copies_to_write(run, config, prepared)
            description["earlier_graders"] = resume.earlier_graders(run)
            done = run.rewind()
            write_json(run.description_file, description)  # first, as it marks the folder as ours
            for name in copies:
                write_parquet(run.problems_file(name), problems[name])
            print(f"{f'Resuming after step {done}' if done else 'Starting'}; the first step is a few minutes away.")
            supervisor.run_driver(driver, run, processes.driver_variables(config, run, gpus), lock)
    return run


def _copies_to_write(run: RunFolder, config: Config, prepared: data.RunData) -> list[str]:
    """A run may be resumed from its own copies of its problems, which then stay as they are."""
    inputs = data.entries(config.data.train_files) + data.entries(config.data.val_files)
    if not resume.has_begun(run):
        for name in prepared.problems:
            require_no_input(run.problems_file(name), inputs)
    return [name for name in prepared.problems if not is_among(run.problems_file(name), inputs)]


def _resolve(arm: str, overrides: Sequence[str]) -> Settings:
    given = variables.given_settings(arm)
    resolved = settings.resolve(arm, overrides, given, {})
    kept = resume.defaults_to_keep(resolved)  # only now is the run's folder known
    return settings.resolve(arm, overrides, given, kept) if kept else resolved


def _settle(resolved: Settings, obstacle: str | None) -> str:
    config, engine, reason = resolved.config, None, ""
    if config.tandem.team:
        one_card = config.tandem.profile == "one-gpu"
        engine, reason = choose_engine(config.tandem.team.engine, settings.schedule(config), obstacle, one_card)
    settings.settle_engine(resolved, engine)
    checks.check_settings(config)
    return reason


def _find_models(config: Config) -> dict[str, Model]:
    begun_with = resume.models_begun_with(config)

    def find(role: str, name: str) -> Model:
        recorded = begun_with.get(role, {})
        return Model.find(name, recorded["revision"] if recorded.get("name") == name else None)

    name = str(config.actor_rollout_ref.model.path)
    models = {"senior": find("senior", name)}
    if team := config.tandem.team:
        if not team.junior:
            raise TandemError("tandem.team.junior is empty, and tandem needs a junior.")
        models["junior"] = models["senior"] if team.junior == name else find("junior", str(team.junior))
        require_same_token_ids(models["senior"], models["junior"])
    for model in models.values():
        model.require_context(config.actor_rollout_ref.rollout.max_model_len)
    return models


def _fit_sync_bucket(config: Config, senior: Shape) -> None:
    """Weights travel to the engine in fp32, and a bucket must hold the largest, which is the embedding."""
    sync, needed = config.actor_rollout_ref.rollout.checkpoint_engine, 4 * senior.embedding
    sync.update_weights_bucket_megabytes = max(sync.update_weights_bucket_megabytes, (needed >> 20) + 1)


def _settle_length(resolved: Settings, problems: int) -> None:
    """verl stops at whichever of steps and epochs comes first, and without a last save if it is the epochs."""
    trainer = resolved.config.trainer
    steps_per_epoch = problems // resolved.config.data.train_batch_size
    if "trainer.total_epochs" in resolved.chosen:
        limit = trainer.total_training_steps if "trainer.total_training_steps" in resolved.chosen else math.inf
        trainer.total_training_steps = min(limit, trainer.total_epochs * steps_per_epoch)
    trainer.total_epochs = max(trainer.total_epochs, math.ceil(trainer.total_training_steps / steps_per_epoch))


def _describe(config: Config, models: dict[str, Model], problems: dict[str, list[Problem]]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions.versions(),
        "grader": grader_identity(),
        "models": {role: model.identity() | {"folder": str(model.folder)} for role, model in models.items()},
        "data": {name: {"problems": len(found), "sha256": content_hash(found)} for name, found in problems.items()},
        "settings": OmegaConf.to_container(config, resolve=True),
    }
