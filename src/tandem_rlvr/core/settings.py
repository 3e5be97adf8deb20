"""A run's settings, typed and frozen. They have the shape of verl's, and are what run.json holds under `settings`.

The keys that we read are declared here. verl's several hundred others are carried along as they are.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import Schedule

BUILT_IN_REWARD = "built-in"  # as a reward's path
Share = Annotated[float, Field(ge=0, le=1)]
Files = str | tuple[str, ...]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        ser_json_inf_nan="constants",
    )


class RewardFunction(Section):
    path: str
    name: str

    @property
    def is_built_in(self) -> bool:
        return self.path == BUILT_IN_REWARD

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(getattr(self, "reward_kwargs", None) or {})

    def __str__(self) -> str:
        return self.name.removesuffix("_reward") if self.is_built_in else f"{self.path}:{self.name}"


class TeamSettings(Section):
    junior: Annotated[str, Field(min_length=1)]
    pool: Files | None  # juniors in place of the one
    refresh_every: NonNegativeInt  # steps; 0 for never
    junior_token_weight: Share | None  # None if the recipe does not read it
    junior_replicas: PositiveInt
    engine: str
    validates: bool = Field(alias="validate")
    schedule: Schedule
    max_steps_without_junior: PositiveInt

    @property
    def juniors(self) -> dict[str, str]:
        """The name of each junior's model, by its key in run.json's `models`."""
        names = self.pool.split(",") if isinstance(self.pool, str) else self.pool or [self.junior]
        return {f"junior_{n}" if n > 1 else "junior": name.strip() for n, name in enumerate(names, 1)}

    def refreshed_at(self, steps_done: int) -> int:
        """Return the step whose senior the junior is a copy of after so many steps, or 0 if it is unchanged."""
        return steps_done - steps_done % self.refresh_every if self.refresh_every else 0


class RoleSettings(Section):
    """The settings of a role other than the senior and the junior, which have theirs under verl's keys and `team`."""

    kind: Literal["trained", "frozen", "helper"]
    model: Annotated[str, Field(min_length=1)]
    lr: NonNegativeFloat | None = None
    max_prompt: PositiveInt | None = None
    max_response: PositiveInt | None = None
    chat_template: str | None = None
    stop_at: str | None = None


class Tandem(Section):
    arm: str
    profile: Literal["cpu", "one-gpu", "two-gpu"]
    seed: int
    examples: NonNegativeInt
    thinking: bool
    drop_odd_rows: bool
    keep_overlap: bool | None = None
    test_files: Files | None = None
    most_held_out: PositiveInt
    export_dtype: Literal["float32", "bfloat16"]
    check_fit: bool
    share_gpus: bool | None = None
    max_grader_failure_share: Share
    savings: bool
    val_reward: RewardFunction | None
    reward_weights: str | None = None
    curriculum: bool | None = None
    label_free: bool | None = None
    task: str | None = None
    environment: str | None = None
    max_turns: PositiveInt | None = None
    max_observation: PositiveInt | None = None
    environment_timeout: PositiveFloat | None = None
    check_environment_seed: bool | None = None
    only_task: str | None = None
    accept_changed_recipe: bool | None = None
    mini_batch_rows: PositiveInt | None = None
    one_role_per_update: bool | None = None
    max_troubled_steps: PositiveInt = 5
    max_sampler_gap: PositiveFloat = 0.01
    builds_rows: bool | None = None
    data_seed: int | None = None
    online: bool | None = None
    distill_weight: NonNegativeFloat | None = None
    distill_top_k: PositiveInt | None = None
    max_teacher_prompt: PositiveInt | None = None
    chat_template: str | None = None
    stop_at: str | None = None
    team: TeamSettings | None


class Data(Section):
    train_files: Files
    val_files: Files | None
    train_batch_size: PositiveInt
    max_prompt_length: PositiveInt
    max_response_length: PositiveInt
    train_max_samples: int
    val_max_samples: int
    gen_batch_size: PositiveInt | None


class ModelSettings(Section):
    path: str
    override_config: dict[str, Any]
    enable_gradient_checkpointing: bool
    lora_rank: NonNegativeInt


class Optimizer(Section):
    optimizer: str
    optimizer_impl: str
    lr: NonNegativeFloat
    weight_decay: NonNegativeFloat
    betas: tuple[Share, ...]
    lr_warmup_steps: int | None
    override_optimizer_config: dict[str, Any] | None


class Sharding(Section):
    param_offload: bool
    optimizer_offload: bool
    ulysses_sequence_parallel_size: PositiveInt


class PolicyLoss(Section):
    loss_mode: str


class Checkpoint(Section):
    save_contents: tuple[str, ...]


class Actor(Section):
    optim: Optimizer
    fsdp_config: Sharding
    policy_loss: PolicyLoss
    checkpoint: Checkpoint
    ppo_mini_batch_size: PositiveInt
    ppo_micro_batch_size_per_gpu: PositiveInt | None
    ppo_max_token_len_per_gpu: PositiveInt
    ppo_epochs: PositiveInt
    ulysses_sequence_parallel_size: PositiveInt
    shuffle: bool
    data_loader_seed: int
    use_dynamic_bsz: bool
    clip_ratio: PositiveFloat
    loss_agg_mode: str
    entropy_coeff: float
    calculate_entropy: bool
    calculate_sum_pi_squared: bool
    use_kl_loss: bool
    kl_loss_coef: float | None
    kl_loss_type: str


class Validation(Section):
    n: PositiveInt
    do_sample: bool
    temperature: NonNegativeFloat
    top_p: float
    top_k: int


class WeightSync(Section):
    update_weights_bucket_megabytes: PositiveInt


class Generation(Section):
    n: PositiveInt
    temperature: PositiveFloat
    top_p: float
    top_k: int
    val_kwargs: Validation
    dtype: str
    tensor_model_parallel_size: PositiveInt
    gpu_memory_utilization: Annotated[float, Field(gt=0, lt=1)]
    enforce_eager: bool
    free_cache_engine: bool
    enable_prefix_caching: bool
    max_model_len: PositiveInt
    max_num_seqs: PositiveInt
    max_num_batched_tokens: PositiveInt | None
    log_prob_micro_batch_size_per_gpu: PositiveInt | None
    checkpoint_engine: WeightSync
    engine_kwargs: dict[str, dict[str, Any]]


class Models(Section):
    model: ModelSettings
    actor: Actor
    rollout: Generation


class DynamicSampling(Section):
    enable: bool
    metric: str
    max_num_gen_batches: int
    max_inflight_gen_batches: PositiveInt


class Correction(Section):
    rollout_is: str | None
    rollout_rs: str | None
    bypass_mode: bool


class Algorithm(Section):
    adv_estimator: str
    use_kl_in_reward: bool
    filter_groups: DynamicSampling
    rollout_correction: Correction


class Rewards(Section):
    custom_reward_function: RewardFunction


class TrainerSettings(Section):
    default_local_dir: str
    experiment_name: str
    logger: str | tuple[str, ...]
    total_training_steps: PositiveInt
    total_epochs: PositiveInt
    save_freq: int
    test_freq: int
    max_actor_ckpt_to_keep: NonNegativeInt | None
    n_gpus_per_node: PositiveInt
    nnodes: PositiveInt
    val_before_train: bool
    validation_data_dir: str | None
    rollout_data_dir: str | None


class Ray(Section):
    ray_init: dict[str, Any]


class Settings(Section):
    """Each key of run.json's `settings` is an attribute, as in `settings.data.train_batch_size`."""

    tandem: Tandem
    recipe: dict[str, Any]  # a recipe's own, by the names that follow `recipe.` in its defaults
    roles: dict[str, RoleSettings]  # the further roles that take part, by name
    data: Data
    actor_rollout_ref: Models
    algorithm: Algorithm
    reward: Rewards
    trainer: TrainerSettings
    ray_kwargs: Ray

    def as_tree(self) -> dict[str, Any]:
        """Return all the settings as plain dicts and lists."""
        return self.model_dump(mode="json")

    def of_role(self, name: str | None) -> "Settings":
        """Return the settings as a further trained role has them. None stands for the first trained role.

        By default such a role can read a whole exchange of the first one's, and write twice as much.
        """
        if name is None:
            return self
        own, data, tree = self.roles[name], self.data, self.as_tree()
        prompt = own.max_prompt or data.max_prompt_length + data.max_response_length
        response = own.max_response or 2 * data.max_response_length
        models, tokens = tree["actor_rollout_ref"], max(self.actor.ppo_max_token_len_per_gpu, prompt + response)
        tree["tandem"] |= {"team": None, "distill_weight": None}
        tree["tandem"] |= {"chat_template": own.chat_template, "stop_at": own.stop_at}
        tree["data"] |= {"max_prompt_length": prompt, "max_response_length": response}
        models["model"]["path"] = own.model
        models["rollout"] |= {"prompt_length": prompt, "response_length": response, "max_model_len": prompt + response}
        models["actor"]["ppo_max_token_len_per_gpu"] = tokens
        models["actor"]["optim"]["lr"] = self.actor.optim.lr if own.lr is None else own.lr
        for part in ("ref", "rollout"):
            models[part]["log_prob_max_token_len_per_gpu"] = tokens
        return Settings.model_validate(tree)

    @property
    def further_trained(self) -> list[str]:
        """The names of the roles that are trained beside the first one."""
        return [name for name, role in self.roles.items() if role.kind == "trained"]

    @property
    def served_roles(self) -> list[str]:
        """The further roles that never change and that write in episodes. Each has one engine."""
        kinds = ("frozen", "helper") if self.tandem.online else ("frozen",)
        return [name for name, role in self.roles.items() if role.kind in kinds]

    @property
    def shares_gpus(self) -> bool:
        """Whether the run has frozen engines that lie on the trainers' GPUs, and sleep during an update."""
        return bool(self.tandem.share_gpus and self.frozen_engines)

    @property
    def engine_share(self) -> float:
        """The share of a GPU's memory for one trained model's engine. All engines on a GPU split it equally."""
        frozen = bool(self.junior_engines) + len(self.served_roles) if self.shares_gpus else 0
        return self.rollout.gpu_memory_utilization / (1 + len(self.further_trained) + frozen)

    @property
    def frozen_share(self) -> float:
        """The share of a GPU's memory for one frozen role's engine, or for those of a whole pool."""
        return self.engine_share if self.shares_gpus else self.rollout.gpu_memory_utilization

    @property
    def model(self) -> ModelSettings:
        return self.actor_rollout_ref.model

    @property
    def actor(self) -> Actor:
        return self.actor_rollout_ref.actor

    @property
    def rollout(self) -> Generation:
        return self.actor_rollout_ref.rollout

    @property
    def team(self) -> TeamSettings | None:
        return self.tandem.team

    @property
    def device(self) -> Literal["cpu", "gpu"]:
        return "cpu" if self.tandem.profile == "cpu" else "gpu"

    @property
    def engine(self) -> str | None:
        return self.team.engine if self.team else None

    @property
    def quantizes_engine(self) -> bool:
        """Whether the trained model's engine rounds the weights that it is sent to fewer bits."""
        aware_training = getattr(self.rollout, "qat", None) or {}
        asked = getattr(self.rollout, "quantization", None) or self.rollout.engine_kwargs["vllm"].get("quantization")
        return bool(asked or aware_training.get("enable"))

    @property
    def junior_weight(self) -> float:
        return (self.team.junior_token_weight or 0.0) if self.team else 0.0

    @property
    def junior_engines(self) -> int:
        if not (self.team and self.engine == "relay"):
            return 0
        beside_each_senior = max(1, self.trainers // self.rollout.tensor_model_parallel_size)
        return beside_each_senior if self.tandem.share_gpus else self.team.junior_replicas

    @property
    def frozen_engines(self) -> int:
        return self.junior_engines + len(self.served_roles)

    @property
    def hides_answers(self) -> bool:
        """Whether episodes get problems without their answers, so that a label-free recipe cannot use one.

        If the recipe builds its rows, the answers are hidden from `build_rows`, and the rows have only its own labels.
        """
        return bool(self.tandem.label_free and not self.tandem.builds_rows)

    @property
    def distills(self) -> bool:
        return bool(self.tandem.distill_weight)

    @property
    def teacher_prompt_tokens(self) -> int:
        return self.tandem.max_teacher_prompt or 2 * self.data.max_prompt_length

    @property
    def trainers(self) -> int:
        return self.trainer.n_gpus_per_node * self.trainer.nnodes

    @property
    def data_parallel_ranks(self) -> int:
        """The number of groups of trainers that get different rows.

        verl has two keys for the size of a group under sequence parallelism, and the actor's takes precedence.
        """
        own, engines = (part.ulysses_sequence_parallel_size for part in (self.actor, self.actor.fsdp_config))
        return self.trainers // (own if own > 1 else engines)

    @property
    def gpus_needed(self) -> int:
        on_their_own = 0 if self.shares_gpus else self.frozen_engines
        return self.trainers + on_their_own * self.rollout.tensor_model_parallel_size

    @property
    def cluster_address(self) -> str | None:
        """The address of the Ray cluster to join, or None if the run starts its own."""
        address = self.ray_kwargs.ray_init.get("address")
        return None if address in (None, "local") else str(address)

    @property
    def forks_workers(self) -> bool:
        """Whether the run's processes start as forks of the driver (stack/fork_server.py)."""
        return self.device == "cpu" and not self.cluster_address

    @property
    def on_loopback(self) -> bool:
        return (self.cluster_address or "localhost:").startswith(("127.", "localhost:"))

    @property
    def loss_is_plain(self) -> bool:
        """Whether the loss is PPO's clipped term for each token, on advantages that come from the reward alone."""
        correction = self.algorithm.rollout_correction
        corrected = correction.rollout_is or correction.rollout_rs or correction.bypass_mode
        return self.actor.policy_loss.loss_mode == "vanilla" and not corrected and not self.algorithm.use_kl_in_reward

    @property
    def can_weigh_tokens(self) -> bool:
        return self.loss_is_plain and self.actor.loss_agg_mode == "token-mean"

    @property
    def has_reference_model(self) -> bool:
        """Whether a reference model is loaded. Under LoRA a KL term uses the trained model without its adapter."""
        has_kl_term = self.actor.use_kl_loss or self.algorithm.use_kl_in_reward
        return self.distills or (has_kl_term and not self.model.lora_rank)

    @property
    def training_sampling(self) -> Sampling:
        return Sampling(self.rollout.temperature, self.rollout.top_p, self.rollout.top_k, self.data.max_response_length)

    @property
    def validation_sampling(self) -> Sampling:
        chosen = self.rollout.val_kwargs
        temperature = chosen.temperature if chosen.do_sample else 0.0
        return Sampling(temperature, chosen.top_p, chosen.top_k, self.data.max_response_length)


def is_tested_on_own_problems(tandem: Mapping[str, Any], other_tasks: Collection[str]) -> bool:
    """Say whether published maths benchmarks would not suit a run that has these `tandem.*` settings.

    They do not suit a judge of the user's own, tasks other than maths, or a cpu run, whose model is too small.
    """
    has_own_judge = tandem.get("val_reward") and not RewardFunction(**tandem["val_reward"]).is_built_in
    return bool(tandem["profile"] == "cpu" or has_own_judge or other_tasks or tandem.get("task"))
