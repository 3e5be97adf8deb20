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
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT, TEAM, read_variable
from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING
from tandem_rlvr.core.writing.schedules import WHOLE_TURNS, Schedule
from tandem_rlvr.data.sets import arithmetic, from_environment
from tandem_rlvr.models.model import base_model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.rewards.composite import Weights
from tandem_rlvr.rewards.reward import COMPOSITE
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.recipe import BuiltOnDemand, Recipe
from tandem_rlvr.stack import hardware, versions
from tandem_rlvr.stack.install import has_flash_attention
from tandem_rlvr.tasks import own
from tandem_rlvr.tasks.environments import environment as environments
from tandem_rlvr.training.config import recipe_defaults, requests, roles, stored, verl_names
from tandem_rlvr.training.config.trees import flattened, require_valid, typed

OVERLAYS = Path(__file__).parent / "profiles"
PROFILES = ("cpu", "one-gpu", "two-gpu")
CPU_MAX_RESPONSE = 256  # for problems other than the built-in ones
CPU_MICRO_BATCH_TOKENS = 4096  # many of them are a prompt that rollouts share, which passes the model once
CPU_SHORT_RUN_STEPS = 30
MAX_GEN_BATCHES = 10
ENGINE_SHARE_BESIDE_TRAINER = 0.65  # of a GPU, when the trainer's state stays on it
# Null here means that the value follows from other settings.
DERIVED = (
    "trainer.default_local_dir",
    "trainer.val_before_train",
    f"{MODEL}.enable_gradient_checkpointing",
    f"{ACTOR}.ppo_max_token_len_per_gpu",
    f"{ROLLOUT}.max_model_len",
    f"{ROLLOUT}.enforce_eager",
    f"{TEAM}.junior_replicas",
)


class Draft:
    """A run's settings while a few of them still depend on its models and problems. Nothing else can change one."""

    def __init__(self, recipe: Recipe, overrides: Sequence[str]) -> None:
        overrides = requests.with_true_keys(overrides, roles.aliases(recipe))
        given = requests.from_variables() | roles.from_variables(recipe)
        asked, profile = given | requests.values_of(overrides), _profile()
        has_junior = _has_junior(recipe, overrides)
        if not has_junior and not read_variable("JUNIOR_MODEL"):
            asked.pop(f"{TEAM}.junior", None)  # BASE_MODEL names a junior too, but does not call for one.
        defaults = recipe_defaults.for_run(recipe, "cpu" if profile == "cpu" else "gpu", asked)
        self.on_demand = {str(each.path): each for each in defaults.values() if isinstance(each, BuiltOnDemand)}
        self.defaults = {key: _value_of(each) for key, each in defaults.items()}
        self._config = _composed(recipe, profile, has_junior, self.defaults, given, overrides)
        self.asked = frozenset(asked) | verl_names.carry_over(self._config, asked)  # the keys that the user has set
        self.chosen = self.asked | defaults.keys()  # the keys that the user or the recipe has set
        roles.require_consistent(recipe, self._config)
        require_valid(self._tree(), DERIVED)
        trainer = self._config.trainer
        folder = trainer.default_local_dir or checkpoint_root() / str(trainer.experiment_name)
        self.run = RunFolder(Path(folder).expanduser().absolute())
        kept = stored.defaults_to_keep(self.run, self._config.tandem.profile)
        # A run that began on another set of the built-in task keeps it, even if the user names the task.
        is_free = {key: key not in self.asked or asked.get(key) == arithmetic.NAME for key in kept}
        _update(self._config, {key: value for key, value in kept.items() if is_free[key]})
        # The defaults that the run needs, and for which their stand-ins are in the settings until they are built.
        self.awaited = [
            each
            for key, each in defaults.items()
            if isinstance(each, BuiltOnDemand) and _value_of(each) == each.stand_in and key not in {*asked, *kept}
        ]
        self._eager_by_engine = self._config.actor_rollout_ref.rollout.enforce_eager is None
        self._profiles_gpus = trainer.n_gpus_per_node
        self._settle_environment()
        self._derive()

    def settings(self) -> Settings:
        """Return a frozen copy of the settings as they stand."""
        return typed(self._tree())

    def settle_models(self, engine: str | None, *trained: Shape) -> None:
        config, rollout = self._config, self._config.actor_rollout_ref.rollout
        if engine:
            config.tandem.team.engine = engine
        self._count_trainers()
        if self._eager_by_engine:
            rollout.enforce_eager = engine == "paired"  # its CUDA graphs have not been checked on a GPU
        # Weights travel to the engine in fp32, and a bucket must hold the largest, which is the embedding.
        sync, needed = rollout.checkpoint_engine, (4 * max(each.embedding for each in trained) >> 20) + 1
        sync.update_weights_bucket_megabytes = max(sync.update_weights_bucket_megabytes, needed)

    def require_bfloat16_engines(self) -> None:
        """Have the engines compute in bfloat16 on any processor, as vLLM's linear attention takes nothing else."""
        rollout = self._config.actor_rollout_ref.rollout
        if rollout.dtype != "bfloat16" and f"{ROLLOUT}.dtype" in self.chosen:
            raise TandemError(f"{ROLLOUT}.dtype must be bfloat16 for a model with linear attention.")
        rollout.dtype = "bfloat16"

    def share_gpus(self) -> None:
        """Put the frozen engines on the trainers' GPUs, which frees theirs for training."""
        self._config.tandem.share_gpus = True
        self._count_trainers()

    def _count_trainers(self) -> None:
        if "trainer.n_gpus_per_node" not in self.chosen:
            settings = self.settings()
            gpus = 1 if settings.frozen_engines and not settings.shares_gpus else self._profiles_gpus
            self._config.trainer.n_gpus_per_node = max(gpus, settings.rollout.tensor_model_parallel_size)

    def settle_validation(self, val_files: str | Sequence[str] | None) -> None:
        self._config.data.val_files = val_files

    def settle_length(self, training_problems: int) -> None:
        """Set the run's steps and epochs.

        verl stops at whichever comes first, and saves no last checkpoint if it is the epochs.
        """
        trainer, steps_per_epoch = self._config.trainer, training_problems // self._config.data.train_batch_size
        if "trainer.total_epochs" in self.chosen:
            limit = trainer.total_training_steps if "trainer.total_training_steps" in self.chosen else math.inf
            trainer.total_training_steps = min(limit, trainer.total_epochs * steps_per_epoch)
        trainer.total_epochs = max(trainer.total_epochs, math.ceil(trainer.total_training_steps / steps_per_epoch))

    def _tree(self) -> Any:
        tree: Any = OmegaConf.to_container(self._config, resolve=True)
        return tree | {"roles": roles.taking_part(tree["roles"])}

    def _settle_environment(self) -> None:
        """Load the run's environment, if it has one, and set the defaults that follow from it."""
        ours, data = self._config.tandem, self._config.data
        ours.environment = environments.located(ours.environment)
        self.environment = environment = environments.environment_of(ours)
        if not environment:
            return
        for limit, (_, key) in environments.LIMITS.items():
            ours[key] = getattr(environment, limit)
        if ours.team and ours.team.schedule.name == Schedule.name and f"{TEAM}.schedule.name" not in self.asked:
            ours.team.schedule.name = WHOLE_TURNS  # Few turns have a second paragraph, for the junior to write.
        if not environment.tools and "data.train_files" not in self.asked:
            data.train_files = from_environment.NAME
            if "data.val_files" not in self.asked:
                data.val_files = from_environment.NAME

    def _derive(self) -> None:
        config, chosen = self._config, self.chosen
        data, trainer, model, actor, rollout = (
            config.data,
            config.trainer,
            *(config.actor_rollout_ref[part] for part in ("model", "actor", "rollout")),
        )
        on_cpu, built_in = config.tandem.profile == "cpu", str(data.train_files) in arithmetic.SETS
        built_in = built_in and not self.environment  # Calls of tools make its texts long.
        trainer.default_local_dir = str(self.run.path)
        if on_cpu and "data.max_response_length" not in chosen:
            data.max_response_length = arithmetic.MAX_TOKENS if built_in else CPU_MAX_RESPONSE
        is_slow = trainer.total_training_steps > CPU_SHORT_RUN_STEPS or not built_in
        if on_cpu and is_slow and not {"trainer.test_freq", "trainer.save_freq"} & chosen:
            trainer.test_freq *= 2  # a validation takes longer than a step
        if trainer.val_before_train is None:
            trainer.val_before_train = trainer.test_freq > 0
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
        config.tandem.curriculum = config.tandem.curriculum or None  # Then CURRICULUM=0 is the same run as none.
        if config.tandem.task:
            config.tandem.task = None if config.tandem.task == "built-in" else own.located(config.tandem.task)
        _state_precision_and_fusing(config)


def _value_of(default: Any) -> Any:
    if not isinstance(default, BuiltOnDemand):
        return default
    return default.stand_in if default.stand_in and not default.path.exists() else str(default.path)


def _state_precision_and_fusing(config: DictConfig) -> None:
    """Make the trainer compute in float32 if the engine does, and have it use torch's fused optimizer."""
    models = config.actor_rollout_ref
    for engine in (models.actor.fsdp_config, models.ref.fsdp_config):
        if models.rollout.dtype == "float32" and "mixed_precision" not in engine:
            OmegaConf.update(engine, "mixed_precision.param_dtype", "fp32", force_add=True)
    # Unfused, AdamW makes a further float32 copy of the weights on a GPU, and several passes on a CPU.
    optim = models.actor.optim
    users = dict(optim.override_optimizer_config or {})
    if optim.optimizer_impl == "torch.optim" and optim.optimizer in ("AdamW", "Adam") and not users.get("foreach"):
        optim.override_optimizer_config = {"fused": True} | users


def _has_junior(recipe: Recipe, overrides: Sequence[str]) -> bool:
    """Say whether the run has a junior. An optional junior takes part only if the user names a model for it."""
    if recipe.junior_role is None:
        return False
    keys = {*map(requests.key_of, overrides), *roles.from_variables(recipe)}
    is_named = keys & {f"{TEAM}.junior", f"{TEAM}.pool"} or any(map(read_variable, ("JUNIOR_MODEL", "JUNIOR_POOL")))
    return bool(is_named) or not recipe.roles[recipe.junior_role].optional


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
    _update(config, roles.defaults(recipe, config.actor_rollout_ref.model.path))
    known = dict(flattened(OmegaConf.to_container(config)))  # type: ignore[arg-type]
    for key in defaults:
        if not key.startswith("recipe.") and (has_junior or not (recipe.junior_role and key.startswith(TEAM))):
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
    """Return the defaults that no profile's file can hold, as they are shared with evaluation or depend on the
    machine.
    """
    device: hardware.Device = "cpu" if profile == "cpu" else "gpu"
    attention = "flash_attention_2" if device == "gpu" and has_flash_attention() else "sdpa"
    decoding = ("temperature", "top_p", "top_k")
    return {
        "tandem.arm": arm,
        "tandem.profile": profile,
        f"{MODEL}.path": base_model(device),
        f"{MODEL}.override_config.attn_implementation": attention,
        f"{TEAM}.junior": base_model(device),
        f"{ROLLOUT}.dtype": hardware.compute_dtype(device),
        **{f"{ROLLOUT}.val_kwargs.{name}": getattr(EVALUATION_SAMPLING, name) for name in decoding},
    }
