"""Refusing, before Ray starts, settings and hardware under which a run would fail or be silently wrong."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from tandem_rlvr.errors import TandemError
from tandem_rlvr.models import Model
from tandem_rlvr.stack.hardware import Gpu
from tandem_rlvr.training import settings
from tandem_rlvr.training.settings import Config
from tandem_rlvr.training.variables import ACTOR, ROLLOUT, label

# These sum a response's rewards before they apply the mask, and give a group of equal rewards no advantage.
GROUP_ESTIMATORS = ("grpo", "grpo_vectorized", "rloo", "rloo_vectorized")
OWN_LOOP = "the recipe's own agent loop writes every rollout"
FIXED = {
    "trainer.use_v1": (True, "the recipe extends verl's v1 trainer"),
    "trainer.v1.trainer_mode": ("sync", "a rollout must be written by one version of the weights"),
    "trainer.nnodes": (1, "a run uses one machine"),
    "trainer.resume_mode": ("auto", "a run resumes from its own folder; for a fresh one set EXP_NAME"),
    "algorithm.filter_groups.enable": (False, "groups are not resampled"),
    "data.apply_chat_template_kwargs": ({}, "training and evaluation build prompts alike"),
    "data.prompt_key": ("prompt", "problem files are converted to one schema"),
    "reward.reward_model.enable": (False, "rewards come from reward.custom_reward_function"),
    "reward.reward_manager.name": ("naive", "rewards come from reward.custom_reward_function"),
    "distillation.enabled": (False, OWN_LOOP),
    "actor_rollout_ref.model.custom_chat_template": (None, "training and evaluation use the model's own template"),
    "actor_rollout_ref.model.tokenizer_path": (None, "training and evaluation use the model's own tokenizer"),
    "actor_rollout_ref.model.lora_rank": (0, "all weights are trained"),
    "actor_rollout_ref.model.lora_adapter_path": (None, "all weights are trained"),
    f"{ACTOR}.strategy": ("fsdp2", "the recipe extends verl's FSDP2 engine"),
    f"{ROLLOUT}.name": ("vllm", "turns end inside vLLM's scheduler"),
    f"{ROLLOUT}.agent.default_agent_loop": ("single_turn_agent", OWN_LOOP),
    f"{ROLLOUT}.agent.agent_loop_config_path": (None, OWN_LOOP),
    f"{ROLLOUT}.multi_turn.enable": (False, OWN_LOOP),
    f"{ROLLOUT}.ignore_eos": (False, "either model may end a response"),
    f"{ROLLOUT}.do_sample": (True, "GRPO needs differing samples"),
    f"{ROLLOUT}.calculate_log_probs": (True, "the sampler-to-trainer KL is what shows a stale engine"),
    f"{ROLLOUT}.logprobs_mode": ("processed_logprobs", "the trainer's log-probabilities are at the same temperature"),
    f"{ROLLOUT}.data_parallel_size": (1, "each replica's cache is budgeted by itself"),
}
POSITIVE = (
    "data.train_batch_size",
    "data.max_prompt_length",
    "data.max_response_length",
    "trainer.total_epochs",
    "trainer.total_training_steps",
    "trainer.n_gpus_per_node",
    f"{ACTOR}.ppo_mini_batch_size",
    f"{ACTOR}.clip_ratio",
    f"{ROLLOUT}.temperature",
    f"{ROLLOUT}.gpu_memory_utilization",
    f"{ROLLOUT}.val_kwargs.n",
)
OUR_ENGINE_ARGUMENTS = ("scheduler_cls", "worker_cls", "hf_overrides", "additional_config", "speculative_config")


def check_settings(config: Config) -> None:
    for key, (value, reason) in FIXED.items():
        if OmegaConf.select(config, key) != value:
            raise TandemError(f"{key} cannot be changed from {value}: {reason}.")
    for key in POSITIVE:
        if not (OmegaConf.select(config, key) or 0) > 0:
            raise TandemError(f"{label(key)} must be above 0, not {OmegaConf.select(config, key)}.")
    data, actor, rollout = config.data, config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    longest = data.max_prompt_length + data.max_response_length
    estimator = config.algorithm.adv_estimator
    for valid, message in (
        (
            estimator in GROUP_ESTIMATORS,
            f"algorithm.adv_estimator={estimator} is refused. The reward sits on the last token, and estimators like "
            f"gae and reinforce_plus_plus lose it when that token is masked. Use {', '.join(GROUP_ESTIMATORS)}.",
        ),
        (
            config.tandem.team or config.tandem.arm != "tandem_grpo",
            "tandem_grpo without a junior would be plain GRPO. For that, run vanilla_grpo.",
        ),
        (rollout.n > 1, f"ROLLOUT_N={rollout.n} leaves no group to compare within. Use 2 or more."),
        (actor.optim.lr >= 0, f"LR={actor.optim.lr} must not be negative."),
        (rollout.gpu_memory_utilization < 1, "ROLLOUT_GPU_UTIL is a share of a card's memory, below 1."),
        ((config.trainer.max_actor_ckpt_to_keep or 0) >= 0, "MAX_CKPT_KEEP must not be negative; 0 keeps all."),
        (
            data.train_batch_size % actor.ppo_mini_batch_size == 0,
            f"TRAIN_BATCH={data.train_batch_size} must be a multiple of MINI_BATCH={actor.ppo_mini_batch_size}.",
        ),
        (
            actor.ppo_mini_batch_size * rollout.n % config.trainer.n_gpus_per_node == 0,
            "MINI_BATCH x ROLLOUT_N must be a multiple of TRAIN_GPUS.",
        ),
        (
            min(actor.ppo_max_token_len_per_gpu, rollout.max_model_len) >= longest,
            f"PPO_MAX_TOKEN and {ROLLOUT}.max_model_len must hold MAX_PROMPT + MAX_RESPONSE = {longest} tokens.",
        ),
        (
            rollout.enable_prefix_caching or settings.engine(config) != "relay",
            "The relay engine needs prefix caching, or it recomputes the whole text at every handoff.",
        ),
        (
            not set(rollout.engine_kwargs.vllm) & set(OUR_ENGINE_ARGUMENTS),
            f"Tandem's engine plugin owns these vLLM arguments: {', '.join(OUR_ENGINE_ARGUMENTS)}.",
        ),
        ("hf_model" in actor.checkpoint.save_contents, f"{ACTOR}.checkpoint.save_contents must keep hf_model."),
        (config.reward.custom_reward_function.path, "reward.custom_reward_function.path must name the reward."),
    ):
        if not valid:
            raise TandemError(message)
    settings.training_sampling(config)
    settings.validation_sampling(config)


def check_card_count(config: Config, gpus: Sequence[Gpu]) -> None:
    if len(gpus) < settings.cards_needed(config):
        raise TandemError(
            f"PROFILE={config.tandem.profile} with these settings needs {settings.cards_needed(config)} GPU(s), "
            f"and {len(gpus)} can be used. Leave PROFILE and TRAIN_GPUS unset to follow the hardware."
        )


def check_card_memory(config: Config, gpus: Sequence[Gpu], senior: Model, junior: Model | None) -> None:
    trainers, rollout = config.trainer.n_gpus_per_node, config.actor_rollout_ref.rollout
    # fp32 weights, gradients and two Adam moments, sharded; then one micro-batch's logits and their gradient.
    training = 16 * senior.estimated_parameters / trainers
    training += 4 * config.actor_rollout_ref.actor.ppo_max_token_len_per_gpu * senior.shape["vocabulary"]
    needs = [(gpu, training, f"Training {senior.name}") for gpu in gpus[:trainers]]
    sampling = 2 / rollout.tensor_model_parallel_size / rollout.gpu_memory_utilization
    if junior and settings.engine(config) == "relay":
        cards = gpus[trainers : settings.cards_needed(config)]
        needs += [(gpu, sampling * junior.estimated_parameters, f"The junior {junior.name}") for gpu in cards]
    for gpu, needed, what in needs:
        if needed > gpu.memory_bytes:
            raise TandemError(
                f"{what} needs an estimated {needed / 2**30:.0f} GiB on card {gpu.index}, and this {gpu.name} has "
                f"{gpu.memory_bytes / 2**30:.0f} GiB. Choose a smaller BASE_MODEL, lower PPO_MAX_TOKEN, or spread the "
                "training over more cards with TRAIN_GPUS."
            )
