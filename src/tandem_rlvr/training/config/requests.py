"""What the user asked for, in variables and in KEY=VALUE overrides."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import BOOLEANS, REWARD, VARIABLES, read_variable
from tandem_rlvr.rewards import reward as rewards
from tandem_rlvr.training.config.trees import flattened

# verl passes what is added under these on to other libraries, so it cannot know their keys.
OPEN_SECTIONS = {
    "engine_kwargs",
    "override_config",
    "override_optimizer_config",
    "mixed_precision",
    "reward_kwargs",
    "ray_kwargs",
}
SAME_AS_TRAINING = "${reward.custom_reward_function}"


def from_variables() -> dict[str, Any]:
    """Return the settings that the base's own variables give, by dotted key."""
    given = {name: read_variable(name) for name, each in VARIABLES.items() if "train" in each.commands}
    given = {name: value for name, value in given.items() if value is not None}
    for name in given:
        if "${" in os.environ[name]:
            raise TandemError(
                f"{name}={given[name]} holds '${{', which verl would read as a reference to another setting."
            )
    if len({given[name] for name in ("SCHEDULE", "SELECTION") if name in given}) > 1:
        raise TandemError("SCHEDULE and SELECTION are one setting, and they disagree.")
    if {"JUNIOR_MODEL", "JUNIOR_POOL"} <= given.keys():
        raise TandemError("JUNIOR_POOL takes the place of JUNIOR_MODEL. Put that model in the pool, or unset it.")
    found = {key: value for name, value in given.items() for key in VARIABLES[name].settings}
    if "REWARD" in given:
        found |= dict(flattened(rewards.located(given["REWARD"]).model_dump(), f"{REWARD}."))
    if "VAL_REWARD" in given:
        found["tandem.val_reward"] = _validation_reward(given["VAL_REWARD"])
    return found


def _validation_reward(text: str) -> Any:
    if text.lower() in BOOLEANS:
        return SAME_AS_TRAINING if BOOLEANS[text.lower()] else None
    return rewards.located(text, "VAL_REWARD").model_dump()


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def with_true_keys(overrides: Sequence[str], true_keys: Mapping[str, str]) -> list[str]:
    """Return the overrides with each key that is another name of a setting replaced by that setting's own."""
    return [each.replace(key_of(each), true_keys.get(key_of(each), key_of(each)), 1) for each in overrides]


def values_of(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the value that each override gives, by its key, as Hydra reads it."""
    for override in overrides:
        if "=" not in override:
            raise TandemError(f"{override!r} is no override. Write KEY=VALUE.")
    try:
        return {each.key_or_group: each.value() for each in OverridesParser.create().parse_overrides(list(overrides))}
    except HydraException as error:
        raise TandemError(f"Bad setting: {error}") from error


def require_known(key: str, known: Collection[str], may_add: bool, where: str = "") -> None:
    is_open = bool(set(key.split(".")) & OPEN_SECTIONS)
    if key in known or any(name.startswith(f"{key}.") for name in known) or (may_add and is_open):
        return
    hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(key, known, n=1, cutoff=0.8))
    raise TandemError(f"There is no setting {key}{where}.{f' To add it, write +{key}=VALUE.' if is_open else hint}")


def overridden(config: DictConfig, overrides: Sequence[str]) -> DictConfig:
    known = dict(flattened(_plain(config)))
    for override in overrides:
        require_known(key_of(override), known, may_add=override.startswith("+"))
    try:
        if overrides:  # composing takes most of a second
            ConfigStore.instance().store("tandem_settings", _plain(config))
            with initialize(version_base=None):
                config = compose("tandem_settings", list(overrides))
        OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise TandemError(f"Bad setting: {error}") from error
    for key, value in flattened(_plain(config)):
        default = known.get(key)
        if isinstance(default, int | float) and isinstance(value, str) and "${" not in value:
            raise TandemError(f"{key}={value} must be {'true or false' if isinstance(default, bool) else 'a number'}.")
    return config


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config)
