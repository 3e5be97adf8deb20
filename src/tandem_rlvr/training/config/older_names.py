"""Older ways to name a reward, which go on meaning what they did."""

from collections.abc import Collection

from omegaconf import DictConfig, OmegaConf

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import REWARD
from tandem_rlvr.tasks.rewards import current_path
from tandem_rlvr.training.config.trees import flattened


def rename_built_in_reward(config: DictConfig) -> None:
    reward = config.reward.custom_reward_function
    reward.path = current_path(reward.path)


def carry_over(config: DictConfig, asked: Collection[str]) -> set[str]:
    """Give the top-level `custom_reward_function` its effect, as verl's entry point does. Returns the keys set."""
    older = OmegaConf.to_container(config.custom_reward_function, resolve=True)
    given = {key: value for key, value in flattened(older, f"{REWARD}.") if value is not None}  # type: ignore[arg-type]
    for key in given.keys() & asked:
        if given[key] != OmegaConf.select(config, key):
            raise TandemError(f"{key.removeprefix('reward.')} and REWARD ({key}) are one setting, and they disagree.")
    if f"{REWARD}.path" in given and f"{REWARD}.name" not in asked:
        given.setdefault(f"{REWARD}.name", "compute_score")  # verl's default
    for key, value in given.items():
        OmegaConf.update(config, key, value, force_add=True)
    config.custom_reward_function = {"path": None, "name": None}
    rename_built_in_reward(config)
    return set(given)
