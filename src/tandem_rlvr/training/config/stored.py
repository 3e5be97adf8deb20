"""The settings in a run's folder, in today's terms whichever release wrote them."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT, TEAM
from tandem_rlvr.tasks.sets import arithmetic
from tandem_rlvr.training.config.older_names import rename_built_in_reward
from tandem_rlvr.training.config.trees import flattened, plain

# These leave the update as it is, so a run that ran out of memory may change them. Otherwise it keeps its own.
MEMORY_FOR_TIME = (f"{ACTOR}.ppo_max_token_len_per_gpu", f"{MODEL}.enable_gradient_checkpointing")
EDITION = "tandem.arithmetic_edition"
# What a run did whose description is older than the setting.
ABSENT_MEANS = {
    f"{TEAM}.junior_token_weight": 0,
    f"{TEAM}.refresh_every": 0,
    "tandem.thinking": False,
    "tandem.examples": 0,
    "tandem.keep_overlap": True,
    "tandem.most_held_out": 1000,
}
# Defaults of the cpu profile that differ by processor or by release. A run that started under one keeps it.
OTHER_CPU_DEFAULTS: dict[str, tuple[Any, ...]] = {
    f"{ROLLOUT}.dtype": ("bfloat16", "float32"),
    f"{ACTOR}.optim.lr": (1e-5,),
    "tandem.most_held_out": (1000,),
}


def settings_in(description: dict[str, Any]) -> dict[str, Any]:
    """By dotted key."""
    tree = description["settings"]
    config = OmegaConf.create(plain(tree))
    rename_built_in_reward(config)
    state_what_is_implied(config)
    found = dict(flattened(OmegaConf.to_container(config)))  # type: ignore[arg-type]
    return ABSENT_MEANS | found | {EDITION: arithmetic.edition_in(tree["tandem"])}


def defaults_to_keep(run: RunFolder, profile: str) -> dict[str, Any]:
    """Those that a run which resumes started under."""
    if not run.has_begun():
        return {}
    used, others = settings_in(run.description()), OTHER_CPU_DEFAULTS if profile == "cpu" else {}
    kept = {key: used[key] for key in (EDITION, "tandem.keep_overlap", *MEMORY_FOR_TIME)}
    return kept | {key: used[key] for key, values in others.items() if used.get(key) in values}


def state_what_is_implied(config: DictConfig) -> None:
    """The trainer's precision and the fusing of its optimiser, which earlier releases applied without stating."""
    models = config.actor_rollout_ref
    for engine in (models.actor.fsdp_config, models.ref.fsdp_config):
        if models.rollout.dtype == "float32" and "mixed_precision" not in engine:
            OmegaConf.update(engine, "mixed_precision.param_dtype", "fp32", force_add=True)
    # Unfused, AdamW makes a further float32 copy of the weights on a GPU, and several passes on a CPU.
    optim = models.actor.optim
    own = dict(optim.override_optimizer_config or {})
    if optim.optimizer_impl == "torch.optim" and optim.optimizer in ("AdamW", "Adam") and not own.get("foreach"):
        optim.override_optimizer_config = {"fused": True} | own
