"""Refusing, before Ray starts, settings and hardware under which a run would fail or be silently wrong."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.core.variables import ACTOR, ROLLOUT, TEAM
from tandem_rlvr.core.writing.schedules import WHOLE_TURNS, Schedule
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.rewards.reward import CORRECTNESS
from tandem_rlvr.sampling.recipe import HANDOFF, Recipe
from tandem_rlvr.tasks.environments.environment import Environment
from tandem_rlvr.training.config.recipe_defaults import require_valid_options
from tandem_rlvr.training.config.trees import flattened

# These sum a response's rewards before they apply the mask, and give a group of equal rewards no advantage.
GROUP_ESTIMATORS = ("grpo", "grpo_vectorized", "rloo", "rloo_vectorized")
KL_TYPES = ("low_var_kl", "kl", "abs", "mse")
OWN_REWARD = "every reward comes from REWARD"
NEEDS_PLAIN_LOSS = (
    "weighs tokens in the recipe's own loss. It cannot go with another loss_mode or loss_agg_mode, rollout "
    "correction, or a KL penalty in the reward."
)
OWN_LOOP = "the recipe's own agent loop writes every rollout"
FIXED = {
    "trainer.use_v1": (True, "the recipe extends verl's v1 trainer"),
    "trainer.v1.trainer_mode": ("sync", "a rollout must be written by one version of the weights"),
    "trainer.resume_mode": ("auto", "a run resumes from its own folder; for a fresh one set EXP_NAME"),
    "data.apply_chat_template_kwargs": ({}, "training and evaluation build prompts alike; see THINKING"),
    "data.custom_cls.path": (None, "our own reader prepares the problems; for other rows, see a recipe's build_rows"),
    "data.prompt_key": ("prompt", "problem files are converted to one schema"),
    "reward.reward_model.enable": (False, OWN_REWARD),
    "reward.reward_manager.name": ("naive", OWN_REWARD),
    "distillation.enabled": (False, OWN_LOOP),
    "actor_rollout_ref.model.custom_chat_template": (None, "training and evaluation use the model's own template"),
    "actor_rollout_ref.model.tokenizer_path": (None, "training and evaluation use the model's own tokenizer"),
    "actor_rollout_ref.model.lora.rank": (0, "that is Megatron's setting; use LORA_RANK"),
    "actor_rollout_ref.model.lora_adapter_path": (None, "merge that adapter, and give the result as POLICY_MODEL"),
    f"{ACTOR}.strategy": ("fsdp2", "the recipe extends verl's FSDP2 engine"),
    f"{ROLLOUT}.name": ("vllm", "turns end inside vLLM's scheduler"),
    f"{ROLLOUT}.agent.default_agent_loop": ("single_turn_agent", OWN_LOOP),
    f"{ROLLOUT}.agent.agent_loop_config_path": (None, OWN_LOOP),
    f"{ROLLOUT}.multi_turn.enable": (False, "RL_ENV gives a rollout tools and several turns"),
    f"{ROLLOUT}.ignore_eos": (False, "either model may end a response"),
    f"{ROLLOUT}.do_sample": (True, "GRPO needs differing samples"),
    f"{ROLLOUT}.calculate_log_probs": (True, "the sampler-to-trainer KL is what shows a stale engine"),
    f"{ROLLOUT}.logprobs_mode": ("processed_logprobs", "the trainer's log-probabilities are at the same temperature"),
    f"{ROLLOUT}.prometheus.enable": (False, "the engines have no HTTP server to scrape"),
    f"{ROLLOUT}.data_parallel_size": (1, "each replica's cache is budgeted by itself"),
}
FOR_A_TEACHER = {
    "actor_rollout_ref.model.use_remove_padding": True,
    "actor_rollout_ref.model.use_fused_kernels": False,
    f"{ACTOR}.use_fused_kernels": False,
    f"{ACTOR}.ulysses_sequence_parallel_size": 1,
    f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size": 1,
    f"{ACTOR}.fsdp_config.pad_to_length": False,
    f"{ACTOR}.calculate_sum_pi_squared": False,
    f"{ACTOR}.loss_agg_mode": "token-mean",
}
OUR_ENGINE_ARGUMENTS = ("scheduler_cls", "worker_cls", "hf_overrides", "additional_config", "speculative_config")


def check_settings(settings: Settings, recipe: Recipe, defaults: Mapping[str, Any]) -> None:
    """Raise TandemError for the first setting that cannot stand. `defaults` are the recipe's for this run."""
    values = dict(flattened(settings.as_tree()))
    for key, (value, reason) in FIXED.items():
        if values.get(key) != value:
            raise TandemError(f"{key} cannot be changed from {value}: {reason}.")
    if values["reward_model.enable"] or values["reward_model.reward_manager"] not in (None, "naive"):
        raise TandemError(f"reward_model.enable and reward_model.reward_manager cannot be set: {OWN_REWARD}.")
    data, actor, rollout = settings.data, settings.actor, settings.rollout
    longest = data.max_prompt_length + data.max_response_length
    estimator = settings.algorithm.adv_estimator
    usual = Schedule(WHOLE_TURNS) if settings.tandem.environment else Schedule()
    for valid, message in (
        (
            estimator in GROUP_ESTIMATORS or (recipe.advantages and estimator == "reinforce_plus_plus"),
            f"algorithm.adv_estimator={estimator} is refused. The reward sits on the last token, and estimators like "
            f"gae and reinforce_plus_plus lose it when that token is masked. Use {', '.join(GROUP_ESTIMATORS)}.",
        ),
        (
            bool(settings.team) == bool(recipe.junior_role)
            or (recipe.junior_role and recipe.roles[recipe.junior_role].optional),
            f"tandem.team follows from a recipe's roles. Without a junior, {recipe.name} would be plain GRPO.",
        ),
        (
            not settings.team or recipe.takes_turns or settings.team.validates or settings.team.schedule == usual,
            f"The junior of {recipe.name} takes no turns, so SCHEDULE and its settings would have no effect.",
        ),
        (
            data.train_batch_size % actor.ppo_mini_batch_size == 0,
            f"TRAIN_BATCH={data.train_batch_size} must be a multiple of MINI_BATCH={actor.ppo_mini_batch_size}.",
        ),
        (
            min(actor.ppo_max_token_len_per_gpu, rollout.max_model_len) >= longest,
            f"PPO_MAX_TOKEN and {ROLLOUT}.max_model_len must hold MAX_PROMPT + MAX_RESPONSE = {longest} tokens.",
        ),
        (
            rollout.enable_prefix_caching or settings.engine != "relay",
            "The relay engine needs prefix caching, or it recomputes the whole text at every handoff.",
        ),
        (
            not set(rollout.engine_kwargs["vllm"]) & set(OUR_ENGINE_ARGUMENTS),
            f"Tandem's engine plugin owns these vLLM arguments: {', '.join(OUR_ENGINE_ARGUMENTS)}.",
        ),
        ("hf_model" in actor.checkpoint.save_contents, f"{ACTOR}.checkpoint.save_contents must keep hf_model."),
        *_option_rules(settings, recipe, defaults),
        *(_teachers_rules(settings, values) if settings.distills else ()),
    ):
        if not valid:
            raise TandemError(message)
    _ = settings.training_sampling, settings.validation_sampling  # each refuses bad values when it is made
    require_valid_options(recipe, settings)
    if recipe.evaluations_for(settings)[0].name == HANDOFF and not settings.team:
        raise TandemError(f"The recipe {recipe.name} validates by handoff, so it needs a junior.")
    with blaming(f"The check of the recipe {recipe.name} failed"):
        recipe.check(settings)
    if actor.use_kl_loss and actor.kl_loss_coef is None:
        raise TandemError("A KL term needs its weight. Set KL_COEF.")


def _option_rules(settings: Settings, recipe: Recipe, defaults: Mapping[str, Any]) -> Iterator[tuple[object, str]]:
    actor, team, filtering, address = (
        settings.actor,
        settings.team,
        settings.algorithm.filter_groups,
        settings.cluster_address,
    )
    yield (
        bool(settings.tandem.label_free) == bool(defaults.get("tandem.label_free")),
        f"tandem.label_free follows from a recipe's defaults, and cannot be changed for {recipe.name}.",
    )
    yield (
        not settings.tandem.label_free or settings.reward.custom_reward_function == CORRECTNESS,
        f"REWARD would have no effect, as {recipe.name} makes its own without answers. For a control with another "
        f"reward, take {registry().CONTROL}.",
    )
    yield (
        settings.tandem.mini_batch_rows or not settings.tandem.one_role_per_update,
        "tandem.one_role_per_update deals out responses and not problems, so it needs MINI_BATCH_ROWS in the place of "
        "MINI_BATCH.",
    )
    yield (
        not (recipe.advantages and settings.algorithm.use_kl_in_reward),
        f"algorithm.use_kl_in_reward would have no effect, as {recipe.name} makes its own advantages. See KL_COEF.",
    )
    yield (
        not (settings.further_trained and settings.quantizes_engine),
        "Several trained models are told apart by a checksum of their engines' weights, which quantization "
        "would change.",
    )
    yield (
        bool(team) or not any(role.kind == "frozen" for role in settings.roles.values()),
        "A further Frozen() takes turns by the junior's SCHEDULE, so the first Frozen() must take part too.",
    )
    if address and address != "auto":
        host, _, port = address.rpartition(":")
        yield (
            host and "://" not in host and port.isdigit() and int(port) <= 65535,
            f"RAY_ADDRESS={address} must be auto, or the head's HOST:PORT as `ray start` prints it.",
        )
    yield (
        settings.data.train_batch_size % (settings.data.gen_batch_size or 1) == 0,
        "TRAIN_BATCH must be a multiple of data.gen_batch_size.",
    )
    yield (
        filtering.max_num_gen_batches > 0 or not filtering.enable,
        "MAX_GEN_BATCHES must be above 0, or a step could sample for ever.",
    )
    if actor.use_kl_loss:
        yield (
            str(actor.kl_loss_type).removesuffix("+") in (*KL_TYPES, "k1", "k2", "k3"),
            f"KL_LOSS_TYPE={actor.kl_loss_type} is none of {', '.join(KL_TYPES)}.",
        )
    if filtering.enable:
        yield filtering.metric == "reward", "Dynamic sampling goes by the training reward; leave filter_groups.metric."
    if team:
        yield (
            team.engine != "paired" or team.junior_replicas == settings.trainer.nnodes,
            "JUNIOR_REPLICAS is for ENGINE=relay. The paired engine holds a junior beside every senior.",
        )
        yield (
            not settings.shares_gpus or team.junior_replicas == settings.trainer.nnodes,
            "JUNIOR_REPLICAS gives juniors GPUs of their own. Under SHARE_GPUS there is one beside every senior.",
        )
        yield (
            not settings.junior_weight or f"{TEAM}.junior_token_weight" in defaults,
            f"JR_TKN_WEIGHT would have no effect, as the recipe {recipe.name} does not have it among its defaults.",
        )
        yield (
            team.pool is None or (len(team.juniors) > 1 and all(team.juniors.values())),
            ("JUNIOR_POOL needs two models or more, with a comma between each two."),
        )
    yield (
        not (team and team.schedule.name == WHOLE_TURNS) or settings.tandem.environment or recipe.file,
        "SCHEDULE=turn hands over between the assistant's turns, and without RL_ENV a rollout has only one.",
    )
    yield (
        not (settings.tandem.environment and recipe.build_rows),
        f"RL_ENV cannot go with {recipe.name}, which builds its rows from responses of one turn.",
    )
    if team and team.refresh_every:
        saves = settings.trainer.save_freq
        yield not team.pool, "JUNIOR_REFRESH is for one junior, and cannot go with JUNIOR_POOL."
        yield (
            saves > 0 and team.refresh_every % saves == 0,
            f"The junior is refreshed from a save, so JUNIOR_REFRESH={team.refresh_every} must be a multiple of "
            f"SAVE_FREQ={saves}.",
        )
        yield (
            settings.tandem.export_dtype in ("float32", settings.rollout.dtype),
            "The junior is refreshed from a save, which EXPORT_DTYPE would round below the engine's precision.",
        )
    if settings.junior_weight:
        yield settings.can_weigh_tokens, f"JR_TKN_WEIGHT {NEEDS_PLAIN_LOSS}"


def _teachers_rules(settings: Settings, values: dict[str, Any]) -> Iterator[tuple[object, str]]:
    for key, needed in FOR_A_TEACHER.items():
        yield values.get(key, needed) == needed, f"A teacher's loss reads the packed logits, so {key} must be {needed}."
    yield (
        not settings.algorithm.filter_groups.enable,
        "DYNAMIC_SAMPLING would drop the groups that are all wrong, where the teacher has the most to teach.",
    )


def check_environment_rewards(settings: Settings, environment: Environment) -> None:
    """Refuse the settings that go by a task's answer, if the environment gives the rewards in a task's place."""
    if environment.tools:
        return
    if settings.tandem.label_free or settings.tandem.only_task:
        raise TandemError(
            f"The recipe {settings.tandem.arm} goes by the answers to its problems, and the environment {environment} "
            "gives rewards of its own. That recipe can take an environment of tools, such as RL_ENV=python."
        )
    if (reward := str(settings.reward.custom_reward_function)) in ("composite", "format", "wrong"):
        raise TandemError(f"REWARD={reward} goes by an answer's form, and the environment {environment} has none.")


def check_trainable(settings: Settings, shape: Shape) -> None:
    """Refuse the ways of training that a trained model's family does not allow."""
    if shape.experts > 1 and settings.model.lora_rank:
        raise TandemError("LORA_RANK cannot go with a model that has experts, as its adapters would leave those out.")
    if shape.linear and settings.data_parallel_ranks < settings.trainers:
        raise TandemError("ulysses_sequence_parallel_size must be 1 for linear attention, as no test covers more.")


def check_sharding(settings: Settings, models: Iterable[Model]) -> None:
    shards = settings.rollout.tensor_model_parallel_size
    if settings.trainer.n_gpus_per_node % shards:
        raise TandemError(
            f"TRAIN_GPUS={settings.trainer.n_gpus_per_node} must be a multiple of TENSOR_PARALLEL={shards}."
        )
    for model in models:
        if model.shape["heads"] % shards:
            raise TandemError(f"TENSOR_PARALLEL={shards} must divide the {model.shape['heads']} heads of {model.name}.")
