"""Refusing, before Ray starts, settings and hardware under which a run would fail or be silently wrong."""

import socket
from collections.abc import Iterable, Iterator, Sequence

from omegaconf import OmegaConf

from tandem_rlvr.errors import TandemError
from tandem_rlvr.models import Model
from tandem_rlvr.stack.hardware import Gpu
from tandem_rlvr.training import settings
from tandem_rlvr.training.settings import Config
from tandem_rlvr.training.variables import ACTOR, ROLLOUT, label

# These sum a response's rewards before they apply the mask, and give a group of equal rewards no advantage.
GROUP_ESTIMATORS = ("grpo", "grpo_vectorized", "rloo", "rloo_vectorized")
KL_TYPES = ("low_var_kl", "kl", "abs", "mse")
BFLOAT16_CAPABILITY = 8.0
OWN_LOOP = "the recipe's own agent loop writes every rollout"
FIXED = {
    "trainer.use_v1": (True, "the recipe extends verl's v1 trainer"),
    "trainer.v1.trainer_mode": ("sync", "a rollout must be written by one version of the weights"),
    "trainer.resume_mode": ("auto", "a run resumes from its own folder; for a fresh one set EXP_NAME"),
    "data.apply_chat_template_kwargs": ({}, "training and evaluation build prompts alike"),
    "data.prompt_key": ("prompt", "problem files are converted to one schema"),
    "reward.reward_model.enable": (False, "rewards come from reward.custom_reward_function"),
    "reward.reward_manager.name": ("naive", "rewards come from reward.custom_reward_function"),
    "distillation.enabled": (False, OWN_LOOP),
    "actor_rollout_ref.model.custom_chat_template": (None, "training and evaluation use the model's own template"),
    "actor_rollout_ref.model.tokenizer_path": (None, "training and evaluation use the model's own tokenizer"),
    "actor_rollout_ref.model.lora.rank": (0, "that is Megatron's setting; use LORA_RANK"),
    "actor_rollout_ref.model.lora_adapter_path": (None, "merge that adapter, and give the result as POLICY_MODEL"),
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
    "tandem.most_held_out",
    "data.train_batch_size",
    "data.max_prompt_length",
    "data.max_response_length",
    "trainer.total_epochs",
    "trainer.total_training_steps",
    "trainer.n_gpus_per_node",
    "trainer.nnodes",
    f"{ROLLOUT}.tensor_model_parallel_size",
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
            actor.ppo_mini_batch_size * rollout.n % settings.trainers(config) == 0,
            "MINI_BATCH x ROLLOUT_N must be a multiple of TRAIN_GPUS x NNODES.",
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
        *_option_rules(config),
    ):
        if not valid:
            raise TandemError(message)
    settings.training_sampling(config)
    settings.validation_sampling(config)


def _option_rules(config: Config) -> Iterator[tuple[object, str]]:
    actor, team, filtering = config.actor_rollout_ref.actor, config.tandem.team, config.algorithm.filter_groups
    yield config.tandem.export_dtype in ("float32", "bfloat16"), "EXPORT_DTYPE must be float32 or bfloat16."
    share = config.tandem.max_grader_failure_share
    yield isinstance(share, int | float) and 0 <= share <= 1, "tandem.max_grader_failure_share must be from 0 to 1."
    yield config.tandem.examples >= 0, "EXAMPLES must not be negative."
    yield config.actor_rollout_ref.model.lora_rank >= 0, "LORA_RANK must not be negative; 0 trains all weights."
    if config.tandem.arm == "kl_reg":
        yield (
            actor.use_kl_loss and isinstance(actor.kl_loss_coef, int | float) and actor.kl_loss_coef > 0,
            "kl_reg needs KL_COEF above 0, such as KL_COEF=0.001. Without a KL term it would be vanilla_grpo.",
        )
    if actor.use_kl_loss:
        yield (
            str(actor.kl_loss_type).removesuffix("+") in (*KL_TYPES, "k1", "k2", "k3"),
            f"KL_LOSS_TYPE={actor.kl_loss_type} is none of {', '.join(KL_TYPES)}.",
        )
    if filtering.enable:
        yield filtering.metric == "reward", "Dynamic sampling goes by the training reward; leave filter_groups.metric."
        yield filtering.max_num_gen_batches > 0, "MAX_GEN_BATCHES must be above 0, or a step could sample for ever."
    if team:
        yield team.junior_replicas > 0, "JUNIOR_REPLICAS must be above 0."
        yield (
            team.engine != "paired" or team.junior_replicas == config.trainer.nnodes,
            "JUNIOR_REPLICAS is for ENGINE=relay. The paired engine holds a junior beside every senior.",
        )
        yield 0 <= team.junior_token_weight <= 1, f"JR_TKN_WEIGHT={team.junior_token_weight} must be from 0 to 1."
    if settings.junior_weight(config):
        yield (
            actor.loss_agg_mode == "token-mean" and settings.loss_is_plain(config),
            "JR_TKN_WEIGHT weighs tokens in the recipe's own loss. It cannot go with another loss_mode or "
            "loss_agg_mode, rollout correction, or a KL penalty in the reward.",
        )


def check_cluster(config: Config) -> None:
    """Ray itself tries a dead address for minutes."""
    address = settings.cluster_address(config)
    if not address and config.trainer.nnodes > 1:
        raise TandemError(f"NNODES={config.trainer.nnodes} needs a Ray cluster. Start one, and set RAY_ADDRESS.")
    if address in (None, "auto"):
        return
    host, _, port = str(address).rpartition(":")
    if "://" in host or not host or not port.isdigit() or int(port) > 65535:
        raise TandemError(f"RAY_ADDRESS={address} must be auto, or the head's HOST:PORT as `ray start` prints it.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise TandemError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from error


def check_sharding(config: Config, models: Iterable[Model]) -> None:
    shards = config.actor_rollout_ref.rollout.tensor_model_parallel_size
    if config.trainer.n_gpus_per_node % shards:
        raise TandemError(
            f"TRAIN_GPUS={config.trainer.n_gpus_per_node} must be a multiple of TENSOR_PARALLEL={shards}."
        )
    for model in models:
        if model.shape["heads"] % shards:
            raise TandemError(f"TENSOR_PARALLEL={shards} must divide the {model.shape['heads']} heads of {model.name}.")


def check_card_count(config: Config, gpus: Sequence[Gpu]) -> None:
    """A cluster's cards are counted once the driver has joined it."""
    if not settings.cluster_address(config) and len(gpus) < settings.cards_needed(config):
        raise TandemError(
            f"PROFILE={config.tandem.profile} with these settings needs {settings.cards_needed(config)} GPU(s), "
            f"and {len(gpus)} can be used. Leave PROFILE and TRAIN_GPUS unset to follow the hardware."
        )


def check_card_precision(config: Config, gpus: Sequence[Gpu]) -> None:
    for gpu in gpus[: settings.cards_needed(config)]:
        if gpu.capability < BFLOAT16_CAPABILITY and config.actor_rollout_ref.rollout.dtype == "bfloat16":
            raise TandemError(f"Card {gpu.index}, a {gpu.name}, has no bfloat16. That takes Ampere (A100) or newer.")
