"""`tandem train`: check everything that can be checked, describe the run in its folder, and start the driver."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.errors import TandemError
from tandem_rlvr.files import exclusive, write_json
from tandem_rlvr.grading.grader import grader_identity
from tandem_rlvr.models import Model, require_same_token_ids
from tandem_rlvr.problems.problem import Problem, content_hash, write_parquet
from tandem_rlvr.runs import FORMAT_VERSION, RunFolder
from tandem_rlvr.stack import environment, hardware, versions
from tandem_rlvr.training import checks, console, data, settings, supervisor, variables
from tandem_rlvr.training.settings import Config, Settings

# A run may go on for longer, from another folder, or with other logging and saving. Any other change is another run.
MAY_CHANGE_ON_RESUME = (
    "trainer.total_training_steps",
    "trainer.total_epochs",
    "trainer.default_local_dir",
    "trainer.experiment_name",
    "trainer.project_name",
    "trainer.logger",
    "trainer.save_freq",
    "trainer.test_freq",
    "trainer.max_actor_ckpt_to_keep",
    "actor_rollout_ref.rollout.gpu_memory_utilization",
    "actor_rollout_ref.rollout.trace.",
    "actor_rollout_ref.rollout.prometheus.",
    "actor_rollout_ref.model.path",  # models and data are compared by content
    "tandem.team.junior",
    "data.train_files",
    "data.val_files",
    "ray_kwargs.",
)


def dry_run(arm: str, overrides: Sequence[str]) -> None:
    """Prints valid YAML. Needs neither the hardware nor the data, and the models only if they are two."""
    resolved = settings.resolve(arm, overrides)
    config = resolved.config
    team, senior = config.tandem.team, config.actor_rollout_ref.model.path
    two_models = team and team.junior != senior
    reason = _settle(resolved, why_not_paired(Model.find(senior), Model.find(team.junior)) if two_models else None)
    print("\n".join(f"# {line}" for line in console.banner(config, reason).splitlines()))
    print(OmegaConf.to_yaml(config, resolve=True), end="")


def train(arm: str, overrides: Sequence[str], driver: str = "tandem_rlvr.training.driver") -> RunFolder:
    resolved = settings.resolve(arm, overrides)
    config = resolved.config
    device = settings.device(config)
    print(f"{arm}: profile {config.tandem.profile}", flush=True)
    checks.check_settings(config)
    gpus = hardware.usable_gpus() if device == "gpu" else []
    if device == "gpu":
        checks.check_card_count(config, gpus)
    environment.require_stack(device)
    models = _find_models(config)
    senior, junior = models["senior"], models.get("junior")
    reason = _settle(resolved, why_not_paired(senior, junior) if junior else None)
    if device == "gpu":
        checks.check_card_count(config, gpus)
        checks.check_card_memory(config, gpus, senior, junior)
    _fit_sync_bucket(config, senior)
    problems = dict(zip(("train", "validation"), data.training_and_validation(resolved, senior), strict=True))
    _settle_length(resolved, len(problems["train"]))
    print(console.banner(config, reason, {name: len(found) for name, found in problems.items()}), flush=True)
    for model in models.values():
        model.fetch_weights()

    run = RunFolder(Path(config.trainer.default_local_dir))
    with exclusive(run.path / ".lock", f"Another launch is training in {run.path}. Set another EXP_NAME.") as lock:
        description = _describe(config, models, problems)
        _require_same_run(run, description)
        done = run.rewind()
        if done >= config.trainer.total_training_steps:
            print(f"This run already has {done} steps. Raise TOTAL_STEPS to go on, or set EXP_NAME for a new one.")
        else:
            for name, found in problems.items():
                write_parquet(run.path / f"data/{name}.parquet", found)
            write_json(run.description_file, description)
            print(f"{f'Resuming after step {done}' if done else 'Starting'}; the first step is a few minutes away.")
            supervisor.run_driver(driver, run, _driver_variables(config, run, gpus), lock)
    return run


def _settle(resolved: Settings, obstacle: str | None) -> str:
    config, engine, reason = resolved.config, None, ""
    if config.tandem.team:
        one_card = config.tandem.profile == "one-gpu"
        engine, reason = choose_engine(config.tandem.team.engine, settings.schedule(config), obstacle, one_card)
    settings.settle_engine(resolved, engine)
    checks.check_settings(config)
    return reason


def _find_models(config: Config) -> dict[str, Model]:
    name = str(config.actor_rollout_ref.model.path)
    models = {"senior": Model.find(name)}
    if team := config.tandem.team:
        if not team.junior:
            raise TandemError("tandem.team.junior is empty, and tandem needs a junior.")
        models["junior"] = models["senior"] if team.junior == name else Model.find(str(team.junior))
        require_same_token_ids(*models.values())
    for model in models.values():
        model.require_context(config.actor_rollout_ref.rollout.max_model_len)
    return models


def _fit_sync_bucket(config: Config, senior: Model) -> None:
    """Weights travel to the engine in fp32, and a bucket must hold the largest, which is the embedding."""
    sync, needed = (
        config.actor_rollout_ref.rollout.checkpoint_engine,
        4 * senior.shape["vocabulary"] * senior.shape["width"],
    )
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


def _require_same_run(run: RunFolder, description: dict[str, Any]) -> None:
    if not run.description_file.exists():
        if run.metrics() or any(run.path.glob("global_step_*")):
            raise TandemError(f"{run.path} holds another program's run. Set another EXP_NAME.")
        return
    if not run.saved_steps() and not run.metrics():
        return  # it never took a step
    before, now = _identity(run.description()), _identity(description)
    changes = [
        f"  {variables.label(key)}: was {before.get(key)}, now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise TandemError(
            "\n".join([f"{run.path} holds a run with other settings:", *changes, "Set another EXP_NAME."])
        )


def _identity(description: dict[str, Any]) -> dict[str, Any]:
    fixed = settings.flattened(description["settings"])
    return (
        {key: value for key, value in fixed if not key.startswith(MAY_CHANGE_ON_RESUME)}
        | {f"the {role}'s weights": model["revision"] for role, model in description["models"].items()}
        | {f"the {name} problems": found["sha256"][:16] for name, found in description["data"].items()}
    )


def _driver_variables(config: Config, run: RunFolder, gpus: Sequence[hardware.Gpu]) -> dict[str, str]:
    device = settings.device(config)
    eager, paired = config.actor_rollout_ref.rollout.enforce_eager, settings.engine(config) == "paired"
    added = environment.engine_variables(device, eager, paired, run.log_file) | {
        "VERL_ENGINE_DEVICE": "cuda",  # with the vendor, the key that our FSDP engine is registered under
        "VERL_ENGINE_VENDOR": "tandem",
        "WANDB_MODE": os.environ.get("WANDB_MODE") or ("online" if _has_wandb_key() else "offline"),
        "WANDB_DIR": os.environ.get("WANDB_DIR") or str(run.path),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONSOLE": "off",
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
        "TQ_NUM_THREADS": "1",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "PYTHONUNBUFFERED": "1",
    }
    if device == "cpu":
        # Unlike an entry point, this variable lets an import error through.
        modules = [*filter(None, [os.environ.get("VERL_USE_EXTERNAL_MODULES")]), "tandem_rlvr.training.cpu_platform"]
        return added | {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": ",".join(modules)}
    return added | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.index for gpu in gpus[: settings.cards_needed(config)])}


def _has_wandb_key() -> bool:
    logins = Path.home() / ".netrc"
    return bool(os.environ.get("WANDB_API_KEY")) or (logins.exists() and "api.wandb.ai" in logins.read_text())
