"""Starting a private Ray cluster that contacts no other host."""

import os
import secrets
from pathlib import Path
from typing import Any

import ray
from omegaconf import OmegaConf
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

from tandem_rlvr.training import settings
from tandem_rlvr.training.settings import Config

CPUS_PER_TRAINER = 3  # what verl's placement groups reserve
OBJECT_STORE_BYTES = 1 << 30  # only requests and batch metadata pass through it


def ray_arguments(config: Config, scratch: Path) -> dict[str, Any]:
    runtime = get_ppo_ray_runtime_env(config)
    runtime["env_vars"] |= {"TRANSFER_QUEUE_ENABLE": "1", "HOME": str(Path.home())}
    ours = {
        "address": "local",
        "include_dashboard": False,
        "num_cpus": CPUS_PER_TRAINER * config.trainer.n_gpus_per_node + 8,  # logical; too few would hang
        "num_gpus": settings.cards_needed(config),
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": str(scratch),
        "runtime_env": runtime,
    }
    theirs = {key: value for key, value in config.ray_kwargs.ray_init.items() if value is not None}
    return OmegaConf.to_container(OmegaConf.merge(ours, theirs))  # type: ignore[return-value]


def start_ray(config: Config, scratch: Path) -> None:
    """Even with usage statistics off, Ray asks cloud metadata addresses unless its home holds a cluster file.

    So its daemons get a home that does. Our own actors, and this process, keep the user's.
    """
    arguments, home = ray_arguments(config, scratch), str(Path.home())
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ["HOME"] = str(scratch)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else kept in a home that the actors do not share
    try:
        ray.init(**arguments)
    finally:
        os.environ["HOME"] = home
