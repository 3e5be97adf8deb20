"""Settings that a run would not act on, so that one which the user gave is never ignored in silence."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ACTOR, MODEL, ROLLOUT, TEAM, read_variable, variable_for
from tandem_rlvr.rewards.reward import COMPOSITE

# A reason, and how the keys that it covers begin.
ALWAYS_IDLE = {
    "it has no critic": "critic. trainer.max_critic algorithm.gamma algorithm.lam",
    "verl's own teacher is not used": "distillation.",
    "REWARD gives every reward": """reward_model. sandbox_fusion.
        reward.num_workers reward.reward_model reward.reward_manager reward.sandbox_fusion""",
    "our own agent loop writes every rollout": f"""skip. {ROLLOUT}.multi_turn {ROLLOUT}.agent {ROLLOUT}.trace
        {ROLLOUT}.router_config_path {ROLLOUT}.over_sample_rate trainer.balance_batch trainer.v1.sampler""",
    "our own reader prepares the problems": """data.tokenizer data.use_shm data.reward_fn_key data.val_batch_size
        data.validation_shuffle data.return_ data.filter_overlong data.truncation data.image_ data.video_ data.audio_
        data.mm_ data.tool_ data.function_ data.trust_remote_code""",
    "it resumes from its own folder": "trainer.resume_from_path",
    "MAX_PROMPT and MAX_RESPONSE take their place": f"{ROLLOUT}.prompt_length {ROLLOUT}.response_length",
    "the optimizer's clip_grad takes its place": f"{ACTOR}.grad_clip",
    "that is for another of verl's trainers or engines": f"""trainer.v1.colocate_async trainer.v1.separate_async
        trainer.esi_redundant_time trainer.ray_wait_register algorithm.use_pf_ppo algorithm.pf_ppo
        {MODEL}.lora. {MODEL}.mtp.speculative {ROLLOUT}.mtp.speculative {ROLLOUT}.multi_stage_wake_up
        {ROLLOUT}.nnodes {ROLLOUT}.n_gpus_per_node {ACTOR}.freeze_vision_tower
        {ACTOR}.fsdp_config.strategy {ACTOR}.fsdp_config.turbo_config ray_kwargs.timeline_json_file""",
}
LOSS_MODES = {  # and the keys that each alone reads
    "clip_cov": f"{ACTOR}.policy_loss.clip_cov",
    "kl_cov": f"{ACTOR}.policy_loss.kl_cov {ACTOR}.policy_loss.ppo_kl_coef",
    "sapo": f"{ACTOR}.tau_",
}


def idle_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each reason why some settings have no effect in this run, with the beginnings of their keys."""
    yield from ALWAYS_IDLE.items()
    actor, algorithm, trainer = settings.actor, settings.algorithm, settings.trainer
    if not settings.team:
        yield "it has no junior", TEAM
    for name in settings.team.schedule.idle_fields if settings.team else ():
        yield "its SCHEDULE takes none", f"{TEAM}.schedule.{name}"
    if settings.reward.custom_reward_function != COMPOSITE:
        yield "its REWARD is not composite", "tandem.reward_weights"
    if not settings.frozen_engines:
        yield "it has no frozen model in an engine of its own", "tandem.share_gpus"
    if not settings.tandem.environment:
        yield "it has no RL_ENV", "tandem.max_turns tandem.max_observation tandem.environment_ tandem.check_environment"
    if settings.tandem.mini_batch_rows:
        yield "MINI_BATCH_ROWS takes its place", f"{ACTOR}.ppo_mini_batch_size"
    if not actor.use_kl_loss:
        yield "it has no KL term", f"{ACTOR}.kl_loss_"
    if not algorithm.use_kl_in_reward:
        yield "use_kl_in_reward is off", "algorithm.kl_ctrl algorithm.kl_penalty"
    if not settings.distills:
        yield "it does not distil", "tandem.distill_top_k tandem.max_teacher_prompt"
    if not settings.has_reference_model:
        yield "it has no reference model", "actor_rollout_ref.ref."
    if not algorithm.filter_groups.enable:
        yield "DYNAMIC_SAMPLING is off", "algorithm.filter_groups.metric algorithm.filter_groups.max_inflight"
        if (
            settings.tandem.arm in registry().BUILT_IN and not settings.tandem.label_free
        ):  # another recipe may return no rows, and so sample again
            yield "DYNAMIC_SAMPLING is off", "algorithm.filter_groups.max_num"
    for switch, keys in (("rollout_is", "rollout_is_"), ("rollout_rs", "rollout_rs_"), ("bypass_mode", "loss_type")):
        if not getattr(algorithm.rollout_correction, switch):
            yield f"{switch} is off", f"algorithm.rollout_correction.{keys}"
    for mode in LOSS_MODES.keys() - {actor.policy_loss.loss_mode}:
        yield f"that is for loss_mode={mode}", LOSS_MODES[mode]
    if not settings.model.lora_rank:
        yield "LORA_RANK is 0", f"{MODEL}.lora_alpha {MODEL}.target_modules {MODEL}.exclude_modules"
    if actor.use_dynamic_bsz:
        yield "PPO_MAX_TOKEN sizes micro-batches", f"{ACTOR}.ppo_micro_batch {ROLLOUT}.log_prob_micro_batch"
    if not settings.rollout.val_kwargs.do_sample:
        yield "validation is greedy", f"{ROLLOUT}.val_kwargs.temperature {ROLLOUT}.val_kwargs.top_"
    if trainer.test_freq <= 0 and not trainer.val_before_train:
        yield "it never validates", f"{ROLLOUT}.val_kwargs {TEAM}.validate trainer.validation_data trainer.log_val"
    if trainer.save_freq <= 0:
        yield "it never saves", "tandem.export_dtype trainer.max_actor_ckpt_to_keep"
    if settings.device == "cpu":
        yield "it runs on a CPU", f"{ROLLOUT}.gpu_memory_utilization"


def why_idle(key: str, settings: Settings) -> str | None:
    """Return why the setting has no effect in this run, or None if it has one."""
    if key.startswith("roles.") and (role := key.split(".")[1]) not in settings.roles:
        return f"it has no {role}"
    return next((why for why, starts in idle_keys(settings) if key.startswith(tuple(starts.split()))), None)


def point_out(asked: Collection[str], settings: Settings) -> None:
    """Print a note for each idle setting that the user gave. A KL term that would be missing is refused instead."""
    if read_variable("KL_COEF") and not settings.actor.use_kl_loss:
        raise TandemError(
            f"KL_COEF is set, but {settings.tandem.arm} has no KL term. Run a recipe that has one, or unset it."
        )
    if settings.quantizes_engine:
        note("a quantised engine's weights cannot be checked against the trainer's. Its probabilities still are.")
    if settings.team and settings.team.refresh_every >= settings.trainer.total_training_steps:
        note(f"the run ends before JUNIOR_REFRESH={settings.team.refresh_every} takes effect.")
    by_reason = defaultdict(list)
    for key in sorted(asked):
        is_from_base_model = key.endswith(".model") and not os.environ.get(variable_for(key) or key)
        if (why := why_idle(key, settings)) and not is_from_base_model and not key.endswith(".takes_part"):
            by_reason[why].append(variable_for(key) or key)
    for why, names in by_reason.items():
        note(f"this run has no use for {', '.join(names)}: {why}.")
