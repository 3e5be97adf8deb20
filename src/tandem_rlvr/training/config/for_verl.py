"""verl's own copy of a run's settings, which it is free to change. It adds places and hooks, and no hyper-parameter."""

import os
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ROLLOUT
from tandem_rlvr.engines.options import extension_arguments
from tandem_rlvr.runs.folder import RunFolder

SERVER_ROLE = "tandem_role"


def verl_config(settings: Settings, run: RunFolder, model_folders: Mapping[str, str]) -> DictConfig:
    """Return the settings as verl takes them.

    `model_folders` has, by role, the very files that the launcher checked.
    """
    config = OmegaConf.create(settings.as_tree())
    OmegaConf.set_struct(config, True)
    models, trainer, saved = config.actor_rollout_ref, config.trainer, run.saved_steps()
    models.model.path = model_folders["senior"]
    # verl's loader only deals out the positions of problems (backend/positions.py). The driver holds the problems.
    config.data.train_files = config.data.val_files = str(run.problems_file("train", settings.tandem.builds_rows))
    config.data.custom_cls = {"path": "pkg://tandem_rlvr.training.backend.positions", "name": "Positions"}
    trainer.resume_mode = "resume_path" if saved else "disable"
    trainer.resume_from_path = str(run.resume_state(saved[-1])) if saved else None
    trainer.max_actor_ckpt_to_keep = None  # verl prunes the old save before the new one is whole; the run folder after
    if os.environ.get("WANDB_MODE") == "disabled":  # verl would import wandb all the same
        loggers = [trainer.logger] if isinstance(trainer.logger, str) else trainer.logger
        trainer.logger = [name for name in loggers if name != "wandb"]
    if settings.model.lora_rank:
        models.actor.checkpoint.save_contents.remove("hf_model")  # our engine saves the merged weights instead
    models.rollout.gpu_memory_utilization = settings.engine_share
    second_model = model_folders["junior"] if settings.engine == "paired" else None
    ours = extension_arguments(settings.device, second_model, settings.rollout.tensor_model_parallel_size)
    engines = models.rollout.engine_kwargs
    with open_dict(engines):
        engines.vllm = OmegaConf.merge(ours, engines.vllm)
    return config


def further_config(settings: Settings, run: RunFolder, role: str, model_folder: str) -> DictConfig:
    """Return verl's settings for the trainer of a further trained role, whose servers need names of their own."""
    config = verl_config(settings.of_role(role), run, {"senior": model_folder})
    config.actor_rollout_ref.rollout.gpu_memory_utilization = settings.engine_share  # which counts a junior's engine
    OmegaConf.update(config, f"{ROLLOUT}.custom.{SERVER_ROLE}", role, force_add=True)
    return config


def server_prefix(rollout_config: Any) -> str:
    """Return the prefix of an engine's name. verl finds engines by name, and two with one name would swap weights."""
    role = (rollout_config.custom or {}).get(SERVER_ROLE)
    return f"vllm_{role}_" if role else "vllm_"


def require_verl_accepts(config: DictConfig) -> None:
    """Run verl's own checks of the settings. This is slow, as it imports verl."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):  # its import lists all the backends that it lacks
        from verl.trainer.ppo.utils import need_critic, need_reference_policy
        from verl.utils.config import omega_conf_to_dataclass, validate_config

        try:
            validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
            omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
        except Exception as error:  # it asserts, and Hydra wraps what its classes raise
            raise TandemError(f"verl refuses these settings: {error.__cause__ or error}") from error
