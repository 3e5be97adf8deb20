"""verl's other name for the reward's settings, which users bring from their verl scripts."""

from collections.abc import Collection

from omegaconf import DictConfig, OmegaConf

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import REWARD
from tandem_rlvr.training.config.trees import flattened


def carry_over(config: DictConfig, asked: Collection[str]) -> set[str]:
    """Give the top-level `custom_reward_function` its effect, as verl's entry point does. Returns the keys set."""
    top_level = OmegaConf.to_container(config.custom_reward_function, resolve=True)
    given = {key: value for key, value in flattened(top_level, f"{REWARD}.") if value is not None}  # type: ignore[arg-type]
    for key in given.keys() & asked:
        if given[key] != OmegaConf.select(config, key):
            raise TandemError(f"{key.removeprefix('reward.')} and REWARD ({key}) are one setting, and they disagree.")
    if f"{REWARD}.path" in given and f"{REWARD}.name" not in asked:
        given.setdefault(f"{REWARD}.name", "compute_score")  # verl's default
    for key, value in given.items():
        OmegaConf.update(config, key, value, force_add=True)
    config.custom_reward_function = {"path": None, "name": None}
    return set(given)
