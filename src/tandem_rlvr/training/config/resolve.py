"""Resolving a run's settings, without importing verl: its defaults, ours, the recipe's, variables, then overrides."""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT, TEAM, read_variable
from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING
from tandem_rlvr.models.model import base_model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.stack import hardware, versions
from tandem_rlvr.stack.install import has_flash_attention
from tandem_rlvr.tasks.composite import Weights
from tandem_rlvr.tasks.rewards import COMPOSITE
from tandem_rlvr.tasks.sets import arithmetic
from tandem_rlvr.training.config import helpers, older_names, recipe_defaults, requests, stored
from tandem_rlvr.training.config.trees import flattened, require_valid, typed

OVERLAYS = Path(__file__).parent / "profiles"
PROFILES = ("cpu", "one-gpu", "two-gpu")
CPU_MAX_RESPONSE = 256  # for problems other than the built-in ones
CPU_MICRO_BATCH_TOKENS = 4096  # many of them are a prompt that rollouts share, which passes the model once
CPU_SHORT_RUN_STEPS = 30
MAX_GEN_BATCHES = 10
ENGINE_SHARE_BESIDE_TRAINER = 0.65  # of a card, when the trainer's state stays on it
# Null here means that the value follows from other settings.
DERIVED = (
    "trainer.default_local_dir",
    f"{MODEL}.enable_gradient_checkpointing",
    f"{ACTOR}.ppo_max_token_len_per_gpu",
    f"{ROLLOUT}.max_model_len",
    f"{ROLLOUT}.enforce_eager",
    f"{TEAM}.junior_replicas",
)


class Draft:
    """Settings of which a few still depend on the models and the problems. Nothing else can change one."""

    def __init__(self, recipe: Recipe, overrides: Sequence[str]) -> None:
        given = helpers.by_role(recipe, requests.from_variables())
        self.asked = frozenset(given) | {requests.key_of(override) for override in overrides}  # by the user
        profile, has_junior = _profile(), recipe_defaults.has_junior(recipe, overrides)
        plain = _composed(recipe, profile, has_junior, recipe.defaults, given, overrides)
        defaults = recipe_defaults.for_run(recipe, plain, self.asked)
        same = defaults == recipe.defaults
        self._config = plain if same else _composed(recipe, profile, has_junior, defaults, given, overrides)
        self.asked |= older_names.carry_over(self._config, self.asked)
        self.chosen = self.asked | defaults.keys()  # as against our own defaults
        require_valid(self._tree(), DERIVED)
        helpers.require_consistent(recipe, self._config)
        trainer = self._config.trainer
        folder = trainer.default_local_dir or checkpoint_root() / str(trainer.experiment_name)
        self.run = RunFolder(Path(folder).expanduser().absolute())
        kept = stored.defaults_to_keep(self.run, self._config.tandem.profile)
        _update(self._config, {key: value for key, value in kept.items() if key not in self.chosen})
        self._eager_by_engine = self._config.actor_rollout_ref.rollout.enforce_eager is None
        self._derive()

    def settings(self) -> Settings:
        """A frozen copy of them as they stand."""
        return typed(self._tree())

    def settle_models(self, engine: str | None, *trained: Shape) -> None:
        config, rollout = self._config, self._config.actor_rollout_ref.rollout
        if engine:
            config.tandem.team.engine = engine
        if "trainer.n_gpus_per_node" not in self.chosen:
            cards = 1 if engine == "relay" or config.tandem.online else config.trainer.n_gpus_per_node
            config.trainer.n_gpus_per_node = max(cards, rollout.tensor_model_parallel_size)
        if self._eager_by_engine:
            rollout.enforce_eager = engine == "paired"  # its CUDA graphs have not been checked on a GPU
        # Weights travel to the engine in fp32, and a bucket must hold the largest, which is the embedding.
        sync, needed = rollout.checkpoint_engine, (4 * max(each.embedding for each in trained) >> 20) + 1
        sync.update_weights_bucket_megabytes = max(sync.update_weights_bucket_megabytes, needed)

    def settle_validation(self, val_files: str | Sequence[str] | None) -> None:
        self._config.data.val_files = val_files

    def settle_length(self, training_problems: int) -> None:
        """verl stops at whichever of steps and epochs comes first, and without a last save if it is the epochs."""
        trainer, steps_per_epoch = self._config.trainer, training_problems // self._config.data.train_batch_size
        if "trainer.total_epochs" in self.chosen:
            limit = trainer.total_training_steps if "trainer.total_training_steps" in self.chosen else math.inf
            trainer.total_training_steps = min(limit, trainer.total_epochs * steps_per_epoch)
        trainer.total_epochs = max(trainer.total_epochs, math.ceil(trainer.total_training_steps / steps_per_epoch))

    def _tree(self) -> Any:
        return OmegaConf.to_container(self._config, resolve=True)

    def _derive(self) -> None:
        config, chosen = self._config, self.chosen
        data, trainer, model, actor, rollout = (
            config.data,
            config.trainer,
            *(config.actor_rollout_ref[part] for part in ("model", "actor", "rollout")),
        )
        on_cpu, built_in = config.tandem.profile == "cpu", data.train_files == arithmetic.NAME
        trainer.default_local_dir = str(self.run.path)
        if on_cpu and "data.max_response_length" not in chosen:
            data.max_response_length = arithmetic.MAX_TOKENS if built_in else CPU_MAX_RESPONSE
        is_slow = trainer.total_training_steps > CPU_SHORT_RUN_STEPS or not built_in
        if on_cpu and is_slow and not {"trainer.test_freq", "trainer.save_freq"} & chosen:
            trainer.test_freq *= 2  # a validation takes longer than a step
        longest = data.max_prompt_length + data.max_response_length
        rollout.max_model_len = rollout.max_model_len or longest
        rollout.enforce_eager = bool(rollout.enforce_eager)
        actor.ppo_max_token_len_per_gpu = actor.ppo_max_token_len_per_gpu or max(longest, CPU_MICRO_BATCH_TOKENS)
        if model.enable_gradient_checkpointing is None:  # the built-in task's texts are short enough to do without
            model.enable_gradient_checkpointing = not built_in
        if not actor.fsdp_config.param_offload and f"{ROLLOUT}.gpu_memory_utilization" not in chosen:
            rollout.gpu_memory_utilization = ENGINE_SHARE_BESIDE_TRAINER
        if "algorithm.filter_groups.max_num_gen_batches" not in chosen:
            config.algorithm.filter_groups.max_num_gen_batches = MAX_GEN_BATCHES
        if model.lora_rank:
            model.lora.merge = True  # else an engine that lacks the adapter serves the base
            actor.fsdp_config.seed = config.tandem.seed  # draws the adapter's first weights
        if (team := config.tandem.team) and team.junior_replicas is None:
            team.junior_replicas = trainer.nnodes
        if team and team.refresh_every and "trainer.save_freq" not in chosen:
            trainer.save_freq = math.gcd(trainer.save_freq, team.refresh_every)
        reward = config.reward.custom_reward_function
        if (reward.path, reward.name) == (COMPOSITE.path, COMPOSITE.name):  # all of them, for the record
            config.tandem.reward_weights = str(Weights.parse(config.tandem.reward_weights))
        stored.state_what_is_implied(config)


def _composed(
    recipe: Recipe,
    profile: str,
    has_junior: bool,
    defaults: Mapping[str, Any],
    given: dict[str, Any],
    overrides: Sequence[str],
) -> DictConfig:
    overlays = ["base", profile, *(["team"] if has_junior else [])]
    config = OmegaConf.create(_verl_defaults(_verl_config_folder()))
    config.merge_with(*(OmegaConf.load(OVERLAYS / f"{name}.yaml") for name in overlays))
    OmegaConf.set_struct(config, True)
    _update(config, _defaults(recipe.name, profile))
    _update(config, helpers.defaults(recipe, config.actor_rollout_ref.model.path))
    known = dict(flattened(OmegaConf.to_container(config)))  # type: ignore[arg-type]
    conditional = (key for (when, _), further in recipe.defaults_with.items() for key in (when, *further))
    for key in (*recipe.defaults, *recipe.gpu_defaults, *(recipe.miniature_defaults or ()), *conditional):
        if not key.startswith("recipe.") and (has_junior or not (recipe.frozen_role and key.startswith(TEAM))):
            requests.require_known(key, known, may_add=True, where=f", which the recipe {recipe.name} sets")
    _update(config, {**defaults, **given})
    return requests.overridden(config, overrides)


@cache
def _verl_defaults(folder: Path) -> dict[str, Any]:
    with initialize_config_dir(str(folder), version_base=None):
        return OmegaConf.to_container(compose("ppo_trainer"))  # type: ignore[return-value]


def _update(config: DictConfig, values: dict[str, Any]) -> None:
    for key, value in values.items():
        if config.tandem.team is not None or not key.startswith(TEAM):
            try:
                OmegaConf.update(config, key, value, force_add=True)
            except OmegaConfBaseException as error:
                raise TandemError(f"Bad setting {key}: {error}") from error


def _profile() -> str:
    profile = read_variable("PROFILE", "auto")
    if profile == "auto":
        return PROFILES[min(len(hardware.usable_gpus()), 2)]
    if profile not in PROFILES:
        raise TandemError(f"PROFILE={profile} is none of auto, {', '.join(PROFILES)}.")
    return profile


def _verl_config_folder() -> Path:
    versions.require_pinned("verl")
    spec: Any = importlib.util.find_spec("verl")
    return Path(spec.origin).parent / "trainer/config"


def _defaults(arm: str, profile: str) -> dict[str, Any]:
    """The defaults that are defined in Python, being shared with evaluation or found on the machine."""
    device: hardware.Device = "cpu" if profile == "cpu" else "gpu"
    attention = "flash_attention_2" if device == "gpu" and has_flash_attention() else "sdpa"
    decoding = ("temperature", "top_p", "top_k")
    return {
        "tandem.arm": arm,
        "tandem.profile": profile,
        "tandem.arithmetic_edition": arithmetic.EDITION,
        f"{MODEL}.path": base_model(device),
        f"{MODEL}.override_config.attn_implementation": attention,
        f"{TEAM}.junior": base_model(device),
        f"{ROLLOUT}.dtype": hardware.compute_dtype(device),
        **{f"{ROLLOUT}.val_kwargs.{name}": getattr(EVALUATION_SAMPLING, name) for name in decoding},
    }
