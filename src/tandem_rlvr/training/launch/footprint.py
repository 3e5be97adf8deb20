"""The bytes of GPU memory, host memory and disk that a run needs. docs/RESOURCES.md has the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tandem_rlvr.core.settings import Generation, Settings, Sharding
from tandem_rlvr.core.writing.replicas import USABLE_CACHE_SHARE
from tandem_rlvr.data.sets import arithmetic
from tandem_rlvr.engines.options import CPU_CACHE_BYTES, CPU_CACHE_TEXTS, junior_cpu_cache_bytes
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.models.update import FLOAT32, Update, tree_pays

GIB = 1 << 30
# On a GPU. These are allowances, and have not been measured.
TRAINER_CONTEXT = SLEEPING_ENGINE = 2 * GIB  # CUDA's and NCCL's own, and an engine's graphs
ENGINE_WORKSPACE = 2 * GIB  # inside its share, beside weights and cache
# In host memory, without any tensor. CUDA's addition is an allowance, and the others were measured.
FRESH_PROCESSES = 2.4 * GIB, 0.7 * GIB, 1.2 * GIB  # those of any run, each trainer's, and each engine's
FORKED_PROCESSES = 1.55 * GIB, 0.2 * GIB, 0.23 * GIB  # the same, when they share their imports
CUDA_PROCESS = 2 * GIB
ENGINE_QUEUES = GIB / 2  # in shared memory, for each GPU of an engine. vLLM's two queues are of 160 and 240 MiB
CPU_ENGINE_COPIES = 2.5  # of its weights: as loaded, as packed for the kernels, and what its passes were seen to take
BYTES_IN_A_RECORD = 14  # for each token of a saved rollout


@dataclass(frozen=True)
class Footprint:
    settings: Settings
    senior: Shape
    juniors: Sequence[Shape]
    prompt_tokens: int  # of the longest prompt
    served: Mapping[str, Shape] = field(default_factory=dict)  # the further roles that have an engine and never change
    further_trained: Mapping[str, Shape] = field(default_factory=dict)
    senior_role: str = "senior"

    @cached_property
    def trained(self) -> dict[str, "Footprint"]:
        """The footprint of each trained role, in the order in which they wake.

        All other figures are of the first role.
        """
        found = {self.senior_role if self.further_trained else "senior": self}
        for role, shape in self.further_trained.items():
            own = self.settings.of_role(role)
            found[role] = Footprint(own, shape, [], own.data.max_prompt_length)
        return found

    @cached_property
    def update(self) -> Update:
        """The update that needs the most memory.

        It may have shorter prompts, which share too little to be packed as a tree.
        """
        updates = [self._update_with(self.prompt_tokens)]
        while updates[-1].shares_prefixes:
            updates.append(self._update_with(self.prompt_tokens - len(updates)))
        return max(updates, key=lambda update: update.peak)

    def _update_with(self, prompt_tokens: int) -> Update:
        model, actor = self.settings.model, self.settings.actor
        savings, response = (
            self.settings.tandem.savings or self.settings.distills,
            self.settings.data.max_response_length,
        )
        if self.settings.data.train_files == arithmetic.NAME:  # its answers have one form, far below the budget
            response = min(response, arithmetic.ANSWER_TOKENS)
        rows = self.settings.tandem.mini_batch_rows or actor.ppo_mini_batch_size * self._rollout.n
        rollouts = rows // self.settings.trainers
        tokens = min(actor.ppo_max_token_len_per_gpu, rollouts * (prompt_tokens + response))
        distinct = min(tokens, math.ceil(rows / self._rollout.n) * prompt_tokens + rollouts * response)
        can_share = savings and model.override_config["attn_implementation"] == "sdpa" and not self.senior.linear
        shares = can_share and tree_pays(distinct, tokens, self.senior.width)
        precision = (getattr(actor.fsdp_config, "mixed_precision", None) or {}).get("param_dtype", self._rollout.dtype)
        teachers_row = self.settings.teacher_prompt_tokens + response
        return Update(
            self.senior,
            tokens=distinct if shares else tokens,
            scored_tokens=min(tokens, rollouts * response) if savings else tokens,
            number_bytes=_bytes_of(precision),
            trainers=self.settings.trainers,
            lora_rank=model.lora_rank,
            checkpointing=model.enable_gradient_checkpointing,
            fused_optimizer=bool((actor.optim.override_optimizer_config or {}).get("fused")),
            logprobs_in_blocks=savings,
            shares_prefixes=shares,
            teacher_tokens=self.settings.distills * min(rollouts * teachers_row, max(tokens, teachers_row)),
            top_k=self.settings.tandem.distill_top_k or 0,
        )

    @property
    def _rollout(self) -> Generation:
        return self.settings.rollout

    @property
    def engines(self) -> dict[str, list[Shape]]:
        """The models in each role's engines. Those of a pool have an engine each, and equal parts of the share."""
        served = {role: [shape] for role, shape in self.served.items()}
        if not self.juniors or self.settings.engine == "paired":
            return {"senior": [self.senior, *self.juniors]} | served
        return {"senior": [self.senior], "junior": list(self.juniors)} | served

    # On one GPU

    def engine_weights(self, role: str) -> float:
        return self._in_engine(sum(shape.parameters for shape in self.engines[role]))

    def smallest_engine(self, role: str) -> float:
        """Return the bytes of a role's engine with a cache for one longest rollout, without which vLLM does not
        start.
        """
        if role == "junior" and len(self.juniors) > 1:
            return len(self.juniors) * max(replace(self, juniors=[one]).smallest_engine(role) for one in self.juniors)
        return self.engine_weights(role) + ENGINE_WORKSPACE + self._cache_for(role, self._rollout.max_model_len)

    def rollouts_at_once(self, share_bytes: float) -> int:
        """Return how many of the longest rollouts the senior's engines can hold together. A group shares its prompt."""
        cache = share_bytes - self.engine_weights("senior") - ENGINE_WORKSPACE
        each = self._cache_for("senior", self.prompt_tokens // self._rollout.n + self.settings.data.max_response_length)
        usable = USABLE_CACHE_SHARE if self.settings.engine == "relay" else 1
        replicas = self.settings.trainers // self._rollout.tensor_model_parallel_size
        return replicas * max(0, int(usable * cache / each))

    @property
    def beside_sampling(self) -> float:
        """The bytes that the trainer leaves on the GPU while the engine samples."""
        return TRAINER_CONTEXT + (self.update.state - self._offloaded)

    def resting_engine(self, share_bytes: float) -> float:
        return SLEEPING_ENGINE if self._sleeps else share_bytes

    @property
    def _sleeps(self) -> bool:
        return self._rollout.free_cache_engine and getattr(self._rollout, "enable_sleep_mode", True)

    @property
    def sleeping_frozen_engines(self) -> float:
        """The bytes that frozen engines keep on a trainer's GPU while they sleep."""
        return SLEEPING_ENGINE * sum(map(len, list(self.engines.values())[1:])) if self.settings.shares_gpus else 0

    def during_update(self, share_bytes: float) -> float:
        return TRAINER_CONTEXT + self.update.peak + self.resting_engine(share_bytes)

    @property
    def during_sync(self) -> float:
        """The bytes on a GPU during the weight sync: the engine's weights, a merged adapter, and a bucket on
        each side.
        """
        merging = self.update.weights if self.update.lora_rank and self._fsdp.param_offload else 0
        in_flight = 2 * self.sync_bucket + FLOAT32 * self.senior.embedding
        return self.beside_sampling + SLEEPING_ENGINE + self.engine_weights("senior") + merging + in_flight

    @property
    def sync_bucket(self) -> int:
        return self._rollout.checkpoint_engine.update_weights_bucket_megabytes << 20

    def _in_engine(self, numbers: float) -> float:
        return numbers * _bytes_of(self._rollout.dtype) / self._rollout.tensor_model_parallel_size

    def _cache_for(self, role: str, tokens: int) -> float:
        return self._in_engine(sum(shape.cache_for(tokens) for shape in self.engines[role]))

    @property
    def _fsdp(self) -> Sharding:
        return self.settings.actor.fsdp_config

    @property
    def _offloaded(self) -> float:
        return self._fsdp.param_offload * self.update.weights + self._fsdp.optimizer_offload * 2 * self.update.gradients

    # On one node

    @property
    def host_memory(self) -> float:
        """The bytes of host memory that the run needs. Its trained models load and save one after the other."""
        shared = (FORKED_PROCESSES if self.settings.forks_workers else FRESH_PROCESSES)[0]
        held, passing = zip(*(each._on_host() for each in self.trained.values()), strict=True)
        return shared + sum(held) + max(passing)

    @property
    def shared_memory(self) -> float:
        """The bytes of /dev/shm that the run needs: for the weight sync on a CPU, and for vLLM's and NCCL's queues on
        GPUs.
        """
        trainer = self.settings.trainer
        if self.settings.device == "cpu":
            return trainer.n_gpus_per_node * self.sync_bucket
        return len(self.trained) * math.ceil(self.settings.gpus_needed / trainer.nnodes) * ENGINE_QUEUES

    def _on_host(self) -> tuple[float, float]:
        """Return the host memory that is held throughout, and what loading, saving or checking a junior adds for a
        while.
        """
        trainers, juniors = self.settings.trainer.n_gpus_per_node, self.settings.junior_engines
        junior_gpus = self._rollout.tensor_model_parallel_size * math.ceil(juniors / self.settings.trainer.nnodes)
        shards = {"senior": trainers, "junior": junior_gpus}  # of engines
        shards |= dict.fromkeys(self.served, self._rollout.tensor_model_parallel_size)
        _, trainer, engine = FORKED_PROCESSES if self.settings.forks_workers else FRESH_PROCESSES
        running = trainers + junior_gpus * len(self.juniors) + sum(shards[role] for role in self.served)
        processes = trainer * trainers + engine * running
        has_reference = self.settings.has_reference_model
        if self.settings.device == "cpu":
            filled_bucket = min(self.sync_bucket, FLOAT32 * self.senior.parameters)
            each_trainer = self.update.peak + has_reference * self.update.weights + filled_bucket
            engines = sum(shards[role] * self._cpu_engine(role) for role in self.engines)
            return processes + engines + trainers * each_trainer, 0
        processes += CUDA_PROCESS * (trainers + running)
        weights: float = trainers * self._pinned_weights * (self._fsdp.param_offload + has_reference)
        moments = trainers * self._pinned_weights * 2 * (self._fsdp.optimizer_offload and not self.update.lora_rank)
        if self.settings.shares_gpus:  # A frozen engine's weights stay in host memory from its first sleep on.
            weights += sum(shards[role] * self._pinned_engine(role) for role in list(self.engines)[1:])
        if self.settings.engine == "paired" and self._sleeps:  # Each engine keeps its junior in host memory.
            weights += trainers * self._in_engine(self.juniors[0].parameters)
        whole_model = FLOAT32 * self._stored_parameters  # every trainer loads one, and the first gathers one to save
        checked_junior = max((2 * each.parameters + FLOAT32 * each.embedding for each in self.juniors), default=0)
        return processes + weights + moments, max(trainers * whole_model - moments, whole_model, checked_junior)

    def _pinned_engine(self, role: str) -> int:
        return sum(_pinned(self._in_engine(matrix)) for shape in self.engines[role] for matrix in shape.matrices)

    @property
    def _stored_parameters(self) -> int:
        return self.senior.parameters + self.senior.vision_parameters

    def _cpu_engine(self, role: str) -> float:
        held = self.engines[role]
        caches = [junior_cpu_cache_bytes(self.senior, shape) for shape in held]
        caches = [CPU_CACHE_BYTES * len(held)] if role == "senior" else caches
        asked = self._rollout.engine_kwargs["vllm"].get("kv_cache_memory_bytes")
        most = CPU_CACHE_TEXTS * self._cache_for(role, self._rollout.max_model_len)
        return CPU_ENGINE_COPIES * self.engine_weights(role) + min(most, sum(asked or cache for cache in caches))

    @property
    def _pinned_weights(self) -> int:
        """The bytes of one trainer's offloaded shards."""
        return sum(_pinned(FLOAT32 * matrix / self.update.trainers) for matrix in self.senior.matrices)

    # In the run folder

    def disk(self, saved_steps: list[int]) -> float:
        """Return the most disk that the run will yet need: its weights and rollouts to come, and the resume states that
        it keeps.
        """
        trainer, data = self.settings.trainer, self.settings.data
        done, last = max(saved_steps, default=0), trainer.total_training_steps
        saves = math.ceil(last / trainer.save_freq) - done // trainer.save_freq if trainer.save_freq > 0 else 0
        states = min(saves + len(saved_steps), (trainer.max_actor_ckpt_to_keep or math.inf) + 1)
        export_bytes = _bytes_of(self.settings.tandem.export_dtype)
        before_rounding = FLOAT32 if saves and export_bytes < FLOAT32 else 0
        exports = (saves * export_bytes + before_rounding) * self._stored_parameters
        tokens = data.train_batch_size * self._rollout.n * (self.prompt_tokens + data.max_response_length)
        rollouts = (last - done) * tokens * BYTES_IN_A_RECORD
        return states * self.update.state * self.update.trainers + exports + rollouts


def _pinned(tensor_bytes: float) -> int:
    """Return the host memory of a pinned tensor, which torch rounds up to a power of two."""
    return 1 << math.ceil(math.log2(tensor_bytes))


def _bytes_of(dtype: str) -> int:
    return FLOAT32 if dtype in ("float32", "fp32") else 2
