"""Settings that a run would not act on, so that one which the user gave is never ignored in silence."""

from collections import defaultdict
from collections.abc import Callable, Collection

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT, TEAM, read_variable, variable_for
from tandem_rlvr.recipes import BUILT_IN

Rule = tuple[Callable[[Settings], object], str, tuple[str, ...]]  # when, why, and the beginnings of the idle keys


def _under(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


def _always(settings: Settings) -> bool:
    return True


def _schedule_rule(name: str) -> Rule:
    return (
        lambda s: s.team and name in s.team.schedule.idle_fields,
        "its SCHEDULE takes none",
        (f"{TEAM}.schedule.{name}",),
    )


def _loss_is_not(mode: str) -> Callable[[Settings], object]:
    return lambda s: s.actor.policy_loss.loss_mode != mode


RULES: tuple[Rule, ...] = (
    (lambda s: not s.team, "it has no junior", (TEAM,)),
    *map(_schedule_rule, ("senior_probability", "max_gap_tokens", "chunk_size")),
    (lambda s: not s.actor.use_kl_loss, "it has no KL term", (f"{ACTOR}.kl_loss_",)),
    (lambda s: not s.algorithm.use_kl_in_reward, "use_kl_in_reward is off", _under("algorithm", "kl_ctrl kl_penalty")),
    (lambda s: not s.has_reference_model, "it has no reference model", ("actor_rollout_ref.ref.",)),
    (
        lambda s: not s.algorithm.filter_groups.enable,
        "DYNAMIC_SAMPLING is off",
        _under("algorithm.filter_groups", "metric max_inflight"),
    ),
    (
        lambda s: not s.algorithm.rollout_correction.rollout_is,
        "rollout_is is off",
        ("algorithm.rollout_correction.rollout_is_",),
    ),
    (
        lambda s: not s.algorithm.rollout_correction.rollout_rs,
        "rollout_rs is off",
        ("algorithm.rollout_correction.rollout_rs_",),
    ),
    (
        lambda s: not s.algorithm.rollout_correction.bypass_mode,
        "bypass_mode is off",
        ("algorithm.rollout_correction.loss_type",),
    ),
    (_loss_is_not("clip_cov"), "that is for another loss_mode", (f"{ACTOR}.policy_loss.clip_cov",)),
    (_loss_is_not("kl_cov"), "that is for another loss_mode", _under(f"{ACTOR}.policy_loss", "kl_cov ppo_kl_coef")),
    (_loss_is_not("sapo"), "that is for another loss_mode", (f"{ACTOR}.tau_",)),
    (lambda s: not s.model.lora_rank, "LORA_RANK is 0", _under(MODEL, "lora_alpha target_modules exclude_modules")),
    (
        lambda s: s.actor.use_dynamic_bsz,
        "PPO_MAX_TOKEN sizes micro-batches",
        (f"{ACTOR}.ppo_micro_batch_size", f"{ROLLOUT}.log_prob_micro_batch_size"),
    ),
    (
        lambda s: not s.rollout.val_kwargs.do_sample,
        "validation is greedy",
        _under(f"{ROLLOUT}.val_kwargs", "temperature top_"),
    ),
    (
        lambda s: s.trainer.test_freq <= 0 and not s.trainer.val_before_train,
        "it never validates",
        (f"{ROLLOUT}.val_kwargs", f"{TEAM}.validate", *_under("trainer", "validation_data_dir log_val_generations")),
    ),
    (lambda s: s.trainer.save_freq <= 0, "it never saves", ("tandem.export_dtype", "trainer.max_actor_ckpt_to_keep")),
    (lambda s: s.device == "cpu", "it runs on a CPU", (f"{ROLLOUT}.gpu_memory_utilization",)),
    (_always, "it has no critic", ("critic.", "trainer.max_critic", *_under("algorithm", "gamma lam"))),
    (_always, "it has no teacher", ("distillation.",)),
    (
        _always,
        "REWARD gives every reward",
        (
            "reward_model.",
            "sandbox_fusion.",
            *_under("reward", "num_workers reward_model reward_manager sandbox_fusion"),
        ),
    ),
    (
        _always,
        "our own agent loop writes every rollout",
        ("skip.", *_under(ROLLOUT, "multi_turn agent trace router_config_path over_sample_rate")),
    ),
    (
        _always,
        "that is for another trainer of verl's",
        (
            *_under("trainer", "balance_batch resume_from_path v1.colocate_async v1.separate_async v1.sampler"),
            f"{MODEL}.lora.",
            f"{ACTOR}.fsdp_config.turbo_config",
            *_under("algorithm", "use_pf_ppo pf_ppo"),
        ),
    ),
    (
        _always,
        "our own reader prepares the problems",
        _under(
            "data",
            "tokenizer use_shm reward_fn_key val_batch_size validation_shuffle "
            "return_ filter_overlong truncation image_ video_ audio_ mm_ tool_ function_ trust_remote_code",
        ),
    ),
    (_always, "MAX_PROMPT and MAX_RESPONSE take their place", _under(ROLLOUT, "prompt_length response_length")),
    (
        lambda s: not s.algorithm.filter_groups.enable and s.tandem.arm in BUILT_IN,
        "DYNAMIC_SAMPLING is off",
        ("algorithm.filter_groups.max_num",),
    ),
    (
        _always,
        "verl's trainer does not read it here",
        (
            *_under(ROLLOUT, "nnodes n_gpus_per_node multi_stage_wake_up"),
            *_under(ACTOR, "freeze_vision_tower fsdp_config.strategy"),
            *_under("trainer", "esi_redundant_time ray_wait_register"),
            "ray_kwargs.timeline_json_file",
            f"{MODEL}.mtp.speculative",
            f"{ROLLOUT}.mtp.speculative",
        ),
    ),
    (_always, "the optimiser's clip_grad takes its place", (f"{ACTOR}.grad_clip",)),
)


def why_idle(key: str, settings: Settings) -> str | None:
    """None if the setting has an effect."""
    return next((why for applies, why, keys in RULES if key.startswith(keys) and applies(settings)), None)


def point_out(asked: Collection[str], settings: Settings) -> None:
    """A note for each idle one. Only a KL term that would be missing makes the run another than was asked for."""
    if read_variable("KL_COEF") and not settings.actor.use_kl_loss:
        raise TandemError(
            f"KL_COEF is set, but {settings.tandem.arm} has no KL term. Run a recipe that has one, or unset it."
        )
    by_reason = defaultdict(list)
    for key in sorted(asked):
        if (why := why_idle(key, settings)) and (key != f"{TEAM}.junior" or read_variable("JUNIOR_MODEL")):
            by_reason[why].append(variable_for(key) or key)
    for why, names in by_reason.items():
        note(f"this run has no use for {', '.join(names)}: {why}.")
