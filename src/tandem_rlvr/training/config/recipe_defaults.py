"""Which of a recipe's defaults a run takes. That depends on its profile, and on what the user has named."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.variables import ACTOR, GENERATOR, MODEL, TEAM, read_variable
from tandem_rlvr.training import miniature
from tandem_rlvr.training.config.requests import key_of


def has_junior(recipe: Recipe, overrides: Sequence[str]) -> bool:
    """BASE_MODEL names a junior too, but does not call for one."""
    named = any(map(read_variable, ("JUNIOR_MODEL", "JUNIOR_POOL")))
    named |= any(key_of(override) in (f"{TEAM}.junior", f"{TEAM}.pool") for override in overrides)
    return recipe.frozen_role is not None and (named or not recipe.frozen_role.optional)


def for_run(recipe: Recipe, config: DictConfig, asked: Set[str]) -> dict[str, Any]:
    """`config` has what the user asked for, over the recipe's `defaults` alone."""
    defaults, model = dict(recipe.defaults), config.actor_rollout_ref.model.path
    if config.tandem.profile != "cpu":
        defaults |= recipe.gpu_defaults
        if f"{MODEL}.path" in asked and model != recipe.gpu_defaults.get(f"{MODEL}.path", model):
            defaults.pop("tandem.thinking", None)  # it went with the recipe's own model
    elif recipe.miniature_defaults is not None and _leaves_room_for_miniature(config, asked):
        kind = miniature.IN_STEPS if config.tandem.writes_steps else miniature.SOLVER
        kind = miniature.VERIFIER if "generator" in recipe.helpers else kind
        defaults |= miniature.settings(kind, recipe.has_second_trained) | dict(recipe.miniature_defaults)
    for (key, value), further in recipe.defaults_with.items():
        defaults |= further if OmegaConf.select(config, key) == value else {}
    if defaults.get("tandem.mini_batch_rows") and f"{ACTOR}.ppo_mini_batch_size" in {*asked, *recipe.defaults}:
        del defaults["tandem.mini_batch_rows"]
    elif defaults.get("tandem.mini_batch_rows") or config.tandem.mini_batch_rows:
        defaults[f"{ACTOR}.ppo_mini_batch_size"] = 1  # which any TRAIN_BATCH is a multiple of
    return defaults


def _leaves_room_for_miniature(config: DictConfig, asked: Set[str]) -> bool:
    """It reads no other problems, and no other model reads its tokens."""
    team = config.tandem.team
    named = {f"{MODEL}.path": config.actor_rollout_ref.model.path, "data.train_files": config.data.train_files}
    named |= {GENERATOR: config.tandem.generator}
    named |= {"tandem.verifier": config.tandem.verifier} if config.tandem.trains_verifier else {}
    named |= {f"{TEAM}.junior": team.junior, f"{TEAM}.pool": team.pool} if team else {}
    return all(miniature.holds(Path(str(value))) for key, value in named.items() if key in asked)
