"""One model in verl's synchronous trainer: from a step's rows to its update, with guards on what it trains on."""

import json
from collections.abc import Mapping
from typing import Any

import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from verl.trainer.ppo.rollout_corr_helper import compute_offpolicy_metrics
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.rows import Group
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.runs.folder import OPTIMIZER_STEPS
from tandem_rlvr.training.backend.batch import SENIOR_MASK, Batch
from tandem_rlvr.training.backend.worker.fsdp_engine import (
    FORWARD_SAVINGS,
    HEAD_ON_MASK_ONLY,
    LOGPROBS_IN_BLOCKS,
    SKIP_ZERO_ADVANTAGE,
    TOKEN_WEIGHTS,
    PolicyWorker,
)
from tandem_rlvr.training.backend.worker.teacher import DISTILL_LOSS
from tandem_rlvr.training.progress import health, sampler_gap

Metrics = dict[str, Any]
QueuedRows = Any  # TransferQueue's KVBatchMeta: the keys and tags of some rows


class Learner(PPOTrainerSync):
    role_worker_mapping: dict[Any, Any]
    resource_pool_manager: Any
    batch: Batch
    further_role: str | None = None  # its role's name, unless it is the first trained one

    def __init__(self, config: DictConfig, settings: Settings, role: str) -> None:
        super().__init__(config)
        self.settings, self.role = settings, role
        self.gap_watch = sampler_gap.GapWatch(role, settings.tandem.max_sampler_gap)
        self.forward_savings = dict.fromkeys(FORWARD_SAVINGS, settings.tandem.savings)
        if settings.distills:  # the teacher's loss builds on these
            self.forward_savings |= {HEAD_ON_MASK_ONLY: True, LOGPROBS_IN_BLOCKS: True}

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        mapping = self.resource_pool_manager.mapping
        if self.settings.distills:  # the teacher is the reference model, which verl builds only for a KL term
            mapping[Role.ActorRolloutRef] = mapping[next(iter(self.role_worker_mapping))]
        roles = [Role.ActorRolloutRef] if self.settings.distills else self.role_worker_mapping
        self.role_worker_mapping = dict.fromkeys(roles, ray.remote(PolicyWorker))

    def plan_updates(self, steps: int) -> None:
        """Tell the optimizer how many steps this model trains for, over which its schedule of learning rates runs."""
        self.config.actor_rollout_ref.actor.optim.total_training_steps = max(1, steps)

    def enqueue(self, groups: Mapping[str, Group], partition_id: str) -> QueuedRows:
        """Put a step's rows into verl's queue."""
        self.batch = Batch(groups, self.settings, self.settings.data_parallel_ranks)
        fields = self.batch.fields()
        tags = self.batch.tags(list(fields), self.global_steps)
        tq.kv_batch_put(list(fields), partition_id, list_of_dict_to_tensordict(list(fields.values())), tags)
        return self._spread(self.batch.mini_batches, partition_id, self.forward_savings)

    def _spread(self, mini_batches: list[list[str]], partition_id: str, extra_info: dict[str, Any]) -> QueuedRows:
        """Return the rows in an order in which each rank's slice holds an even share of each mini-batch in turn."""
        by_rank: list[list[str]] = [[] for _ in range(self.batch.ranks)]
        for keys in mini_batches:
            if len(by_rank) == 1:  # verl would take as long to balance one share as several.
                by_rank[0] += keys
                continue
            work = calculate_workload(
                torch.tensor([tag["seq_len"] for tag in self.batch.tags(keys, self.global_steps)])
            )
            for rank, share in zip(by_rank, get_seqlen_balanced_partitions(work, len(by_rank), True), strict=True):
                rank += [keys[position] for position in share]
        keys = [key for rank in by_rank for key in rank]
        tags = self.batch.tags(keys, self.global_steps)
        return tq.KVBatchMeta(keys=keys, tags=tags, partition_id=partition_id, extra_info=dict(extra_info))

    def _balance_batch(self, rows: QueuedRows, metrics: Metrics) -> QueuedRows:
        """Leave the rows as they are.

        verl would balance across mini-batches, whose content would then depend on the ranks.
        """
        return rows

    def _needing_a_pass(self, rows: QueuedRows) -> QueuedRows:
        """Return the rows that must go through the model. They are whole groups, so their advantages are unchanged."""
        if not self.batch.may_skip_equal_groups:
            return rows
        return self._spread([self.batch.keys_with_a_gradient()], rows.partition_id, rows.extra_info)

    def _compute_old_log_prob(self, rows: QueuedRows, metrics: Metrics) -> QueuedRows:
        needed = self._needing_a_pass(rows)
        super()._compute_old_log_prob(needed, metrics)
        self._measure_gap(needed, metrics)
        real = set(rows.keys) - self.batch.padding
        metrics["tandem/entropy_and_kl_rollout_frac"] = len(real.intersection(needed.keys)) / len(real)
        if skipped := sorted(set(rows.keys) - set(needed.keys)):
            logprobs = tq.kv_batch_get(skipped, rows.partition_id, ["rollout_log_probs"])["rollout_log_probs"]
            zeros = dict.fromkeys(("advantages", "returns", "entropy"), logprobs * 0)
            tq.kv_batch_put(skipped, rows.partition_id, TensorDict(zeros | {"old_log_probs": logprobs}, len(skipped)))
        return rows

    def _measure_gap(self, rows: QueuedRows, metrics: Metrics) -> None:
        """Compare the trainer's log-probabilities with the engine's, on the trained tokens that this model wrote."""
        recomputed = tq.kv_batch_get(rows.keys, rows.partition_id, ["old_log_probs"])["old_log_probs"]
        responses = [self.batch.rows[key].response for key in rows.keys]
        recorded = torch.tensor([logprob for each in responses for logprob in each.logprobs])
        is_own = torch.tensor([author for each in responses for author in each.senior_mask]) > 0
        compared = is_own & (torch.cat([self.batch.token_weights(key) for key in rows.keys]) > 0)
        if compared.any():
            pair = recorded[compared], torch.cat(recomputed.unbind())[compared]
            metrics[sampler_gap.SAMPLER_GAP] = found = sampler_gap.gap(*pair, self.settings.training_sampling)
            self.gap_watch.add(found)

    def _compute_advantage(self, rows: QueuedRows, metrics: Metrics) -> QueuedRows:
        needed = self._needing_a_pass(rows)
        super()._compute_advantage(needed, metrics)
        if own := {key: row for key in needed.keys if (row := self.batch.rows[key]).advantage is not None}:
            by_token = [
                torch.tensor(row.token_advantages) * (self.batch.token_weights(key) > 0) for key, row in own.items()
            ]
            values = torch.nested.as_nested_tensor(by_token, dtype=torch.float32, layout=torch.jagged)
            tq.kv_batch_put(
                list(own), rows.partition_id, TensorDict({"advantages": values, "returns": values}, len(own))
            )
        if self.batch.trains_on_junior:  # verl would compare the senior with the junior's sampler too
            names = ["old_log_probs", "rollout_log_probs", SENIOR_MASK]
            data = tq.kv_batch_get(needed.keys, needed.partition_id, names).to_padded_tensor()
            if data[SENIOR_MASK].any():
                gaps = compute_offpolicy_metrics(*(data[name] for name in names))
                metrics |= {f"rollout_corr/{name}": value for name, value in gaps.items()}
        return rows

    def _update_actor(self, rows: QueuedRows, metrics: Metrics) -> QueuedRows:
        self._read_back(rows)
        rows.extra_info[SKIP_ZERO_ADVANTAGE] = self.batch.may_skip_equal_groups
        rows.extra_info[TOKEN_WEIGHTS] = json.dumps(self.batch.weights if self.batch.is_weighted else [])
        models = self.config.actor_rollout_ref  # verl takes the product of these two for the rows of a mini-batch
        models.actor.ppo_mini_batch_size, models.rollout.n = len(self.batch.mini_batches[0]), 1
        rows = super()._update_actor(rows, metrics)
        health.require_finite_loss(metrics)
        metrics[OPTIMIZER_STEPS] = len(self.batch.mini_batches) * self.settings.actor.ppo_epochs
        if self.settings.distills:
            metrics[f"{self.settings.tandem.arm}/{DISTILL_LOSS}"] = metrics.pop(f"actor/{DISTILL_LOSS}")
            self.actor_rollout_wg.require_teacher_intact()
        return rows

    def _read_back(self, rows: QueuedRows) -> None:
        """Check the masks that the loss is about to read, and keep its advantages for the step's records."""
        names = ["response_mask", "loss_mask", "advantages"]
        data = tq.kv_batch_get(rows.keys, rows.partition_id, names)
        may_reject = self.settings.algorithm.rollout_correction.rollout_rs
        self.advantages: dict[int, float | list[float]] = {}
        for key, applied, counted, advantage in zip(rows.keys, *(data[name] for name in names), strict=True):
            weights = self.batch.token_weights(key)
            trained = (weights > 0).long()
            if not (counted.equal(weights) and applied.equal(trained * applied if may_reject else trained)):
                raise TandemError("The mask that reached the loss is not the one that the recipe gave.")
            if key not in self.batch.padding:
                values = advantage[applied > 0].unique().tolist() or [0.0]
                self.advantages[self.batch.rows[key].response.seed] = (
                    values[0] if len(values) == 1 else advantage.tolist()
                )
