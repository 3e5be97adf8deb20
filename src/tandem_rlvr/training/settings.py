"""Resolving a run's settings, without importing verl: its defaults, then recipe, profile, arm, variables, overrides."""

import difflib
import importlib.util
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tandem_rlvr.errors import TandemError
from tandem_rlvr.locations import checkpoint_root
from tandem_rlvr.method.generation import EVALUATION_SAMPLING, Sampling
from tandem_rlvr.method.schedules import Schedule
from tandem_rlvr.models import base_model
from tandem_rlvr.problems import arithmetic
from tandem_rlvr.stack import hardware, versions
from tandem_rlvr.stack.install import has_flash_attention
from tandem_rlvr.training.variables import ROLLOUT, TEAM

OVERLAYS = Path(__file__).parent / "profiles"
PROFILES = ("cpu", "one-gpu", "two-gpu")
CPU_MAX_RESPONSE = 256  # for problems other than the built-in ones
CPU_MICRO_BATCH_TOKENS = 4096  # many of them are a prompt that rollouts share, which passes the model once
CPU_SHORT_RUN_STEPS = 30
MAX_GEN_BATCHES = 10
ENGINE_SHARE_BESIDE_TRAINER = 0.65  # of a card, when the trainer's state stays on it
# verl passes what is added under these on to other libraries, so it cannot know their keys.
OPEN_SECTIONS = (
    "engine_kwargs",
    "override_config",
    "override_optimizer_config",
    "mixed_precision",
    "reward_kwargs",
    "ray_kwargs",
)
Config = Any  # verl's whole configuration, as an OmegaConf tree


@dataclass(frozen=True)
class Settings:
    config: Config
    chosen: frozenset[str]  # the keys that the user set, as against defaults


def resolve(arm: str, overrides: Sequence[str], given: dict[str, Any], kept: dict[str, Any]) -> Settings:
    """`given` is what the variables say, and `kept` the defaults that a run which resumes started under."""
    profile = _profile()
    with initialize_config_dir(str(_verl_config_folder()), version_base=None):
        config = compose("ppo_trainer")
        with open_dict(config):
            config.merge_with(*(OmegaConf.load(OVERLAYS / f"{name}.yaml") for name in ("recipe", profile, arm)))
        for key, value in (_defaults(arm, profile) | kept | given).items():
            if config.tandem.team is not None or not key.startswith(TEAM):
                OmegaConf.update(config, key, value, force_add=True)
        config = _overridden(config, overrides)
    settings = Settings(config, frozenset(given) | {_key_of(override) for override in overrides})
    _fill_in(settings)
    return settings


def _profile() -> str:
    profile = os.environ.get("PROFILE") or "auto"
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
    model = base_model("cpu" if profile == "cpu" else "gpu")
    attention = "flash_attention_2" if profile != "cpu" and has_flash_attention() else "sdpa"
    return {
        "tandem.arm": arm,
        "tandem.profile": profile,
        "tandem.arithmetic_edition": arithmetic.EDITION,
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.model.override_config.attn_implementation": attention,
        f"{ROLLOUT}.dtype": hardware.compute_dtype("cpu" if profile == "cpu" else "gpu"),
        f"{TEAM}.junior": model,
        **{
            f"{ROLLOUT}.val_kwargs.{name}": getattr(EVALUATION_SAMPLING, name)
            for name in ("temperature", "top_p", "top_k")
        },
    }


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _overridden(config: Config, overrides: Sequence[str]) -> Config:
    known = dict(flattened(OmegaConf.to_container(config)))
    for override in overrides:
        key = _key_of(override)
        if "=" not in override:
            raise TandemError(f"{override!r} is no override. Write KEY=VALUE.")
        is_known = key in known or any(name.startswith(f"{key}.") for name in known)
        if not is_known and not (override.startswith("+") and set(key.split(".")) & set(OPEN_SECTIONS)):
            hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(key, known, n=1, cutoff=0.8))
            if set(key.split(".")) & set(OPEN_SECTIONS):
                hint = f" To add it, write +{override}."
            raise TandemError(f"There is no setting {key}.{hint}")
    ConfigStore.instance().store("tandem_settings", OmegaConf.to_container(config))
    try:
        config = compose("tandem_settings", list(overrides))
        OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise TandemError(f"Bad setting: {error}") from error
    for key, value in flattened(OmegaConf.to_container(config)):
        default = known.get(key)
        if isinstance(default, int | float) and isinstance(value, str) and "${" not in value:
            raise TandemError(f"{key}={value} must be {'true or false' if isinstance(default, bool) else 'a number'}.")
    return config


def flattened(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _fill_in(settings: Settings) -> None:
    """The settings that follow from others."""
    config = settings.config
    data, actor, rollout = config.data, config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    if config.tandem.profile == "cpu" and "data.max_response_length" not in settings.chosen:
        data.max_response_length = arithmetic.MAX_TOKENS if data.train_files == arithmetic.NAME else CPU_MAX_RESPONSE
    is_slow = (config.trainer.total_training_steps or 0) > CPU_SHORT_RUN_STEPS or data.train_files != arithmetic.NAME
    if config.tandem.profile == "cpu" and is_slow and not {"trainer.test_freq", "trainer.save_freq"} & settings.chosen:
        config.trainer.test_freq *= 2  # a validation takes longer than a step
    longest = data.max_prompt_length + data.max_response_length
    rollout.max_model_len = rollout.max_model_len or longest
    actor.ppo_max_token_len_per_gpu = actor.ppo_max_token_len_per_gpu or max(longest, CPU_MICRO_BATCH_TOKENS)
    model = config.actor_rollout_ref.model
    if model.enable_gradient_checkpointing is None:  # the built-in task's texts are short enough to do without
        model.enable_gradient_checkpointing = data.train_files != arithmetic.NAME
    if not actor.fsdp_config.param_offload and f"{ROLLOUT}.gpu_memory_utilization" not in settings.chosen:
        rollout.gpu_memory_utilization = ENGINE_SHARE_BESIDE_TRAINER
    folder = config.trainer.default_local_dir or checkpoint_root() / str(config.trainer.experiment_name)
    config.trainer.default_local_dir = str(Path(folder).expanduser().absolute())
    filtering = config.algorithm.filter_groups
    if filtering.enable and "algorithm.filter_groups.max_num_gen_batches" not in settings.chosen:
        filtering.max_num_gen_batches = MAX_GEN_BATCHES
    if model.lora_rank:
        model.lora.merge = True  # else an engine that lacks the adapter serves the base
        actor.fsdp_config.seed = config.tandem.seed  # draws the adapter's first weights
    if team := config.tandem.team:
        team.junior_replicas = config.trainer.nnodes if team.junior_replicas is None else team.junior_replicas
        schedule(config)


def settle_engine(settings: Settings, engine: str | None) -> None:
    """Record the engine that was chosen, and what follows from it."""
    config = settings.config
    rollout = config.actor_rollout_ref.rollout
    if engine:
        config.tandem.team.engine = engine
    if "trainer.n_gpus_per_node" not in settings.chosen:
        cards = 1 if engine == "relay" else config.trainer.n_gpus_per_node
        config.trainer.n_gpus_per_node = max(cards, rollout.tensor_model_parallel_size)
    if rollout.enforce_eager is None:
        rollout.enforce_eager = engine == "paired"  # its CUDA graphs have not been checked on a GPU


def device(config: Config) -> hardware.Device:
    return "cpu" if config.tandem.profile == "cpu" else "gpu"


def schedule(config: Config) -> Schedule:
    return Schedule(**config.tandem.team.schedule)


def engine(config: Config) -> str | None:
    return config.tandem.team.engine if config.tandem.team else None


def junior_weight(config: Config) -> float:
    return config.tandem.team.junior_token_weight if config.tandem.team else 0.0


def loss_is_plain(config: Config) -> bool:
    """PPO's clipped term for each token, on advantages that come from the reward alone."""
    correction = config.algorithm.rollout_correction
    corrected = correction.rollout_is or correction.rollout_rs or correction.bypass_mode
    vanilla = config.actor_rollout_ref.actor.policy_loss.loss_mode == "vanilla"
    return vanilla and not corrected and not config.algorithm.use_kl_in_reward


def fuses_optimizer(config: Config) -> bool:
    """Unfused, AdamW makes a further float32 copy of the weights on a GPU, and several passes on a CPU."""
    optim = config.actor_rollout_ref.actor.optim
    own = optim.override_optimizer_config or {}
    is_adam = optim.optimizer_impl == "torch.optim" and optim.optimizer in ("AdamW", "Adam")
    return bool(is_adam and own.get("fused", True) and not own.get("foreach"))


def has_reference_model(config: Config) -> bool:
    """Under LoRA the reference is the senior without its adapter."""
    uses_kl = config.actor_rollout_ref.actor.use_kl_loss or config.algorithm.use_kl_in_reward
    return uses_kl and not config.actor_rollout_ref.model.lora_rank


def junior_engines(config: Config) -> int:
    return config.tandem.team.junior_replicas if engine(config) == "relay" else 0


def trainers(config: Config) -> int:
    return config.trainer.n_gpus_per_node * config.trainer.nnodes


def cards_needed(config: Config) -> int:
    return trainers(config) + junior_engines(config) * config.actor_rollout_ref.rollout.tensor_model_parallel_size


def cluster_address(config: Config) -> str | None:
    """Of the Ray cluster to join. None if the run starts its own."""
    address = config.ray_kwargs.ray_init.get("address")
    return None if address in (None, "local") else str(address)


def on_loopback(config: Config) -> bool:
    return (cluster_address(config) or "localhost:").startswith(("127.", "localhost:"))


def training_sampling(config: Config) -> Sampling:
    rollout = config.actor_rollout_ref.rollout
    return Sampling(rollout.temperature, rollout.top_p, rollout.top_k, config.data.max_response_length)


def validation_sampling(config: Config) -> Sampling:
    chosen = config.actor_rollout_ref.rollout.val_kwargs
    temperature = chosen.temperature if chosen.do_sample else 0.0
    return Sampling(temperature, chosen.top_p, chosen.top_k, config.data.max_response_length)
