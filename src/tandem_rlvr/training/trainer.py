"""verl's synchronous trainer, with a team to write the rollouts, guards on what it trains on, and the run folder."""

import numbers
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import ray
import torch
import transfer_queue as tq
from tensordict import TensorDict
from verl.single_controller.ray import ResourcePoolManager
from verl.trainer.ppo.rollout_corr_helper import compute_offpolicy_metrics
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.debug import marked_timer
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions

from tandem_rlvr.errors import TandemError
from tandem_rlvr.files import write_jsonl
from tandem_rlvr.models import Model
from tandem_rlvr.problems.reader import read_problems
from tandem_rlvr.runs import RunFolder
from tandem_rlvr.training import console, export, health, savings, settings, shared_memory
from tandem_rlvr.training.agent_loop import AgentLoop, token_weights
from tandem_rlvr.training.fsdp_engine import FORWARD_SAVINGS, JUNIOR_WEIGHT, SKIP_ZERO_ADVANTAGE, SavingWorker
from tandem_rlvr.training.metrics import sampling_metrics, step_metrics, validation_metrics
from tandem_rlvr.training.resampling import BoundedResampling
from tandem_rlvr.training.settings import Config
from tandem_rlvr.training.stall import Stall
from tandem_rlvr.training.team import Team
from tandem_rlvr.training.weighted_loss import SENIOR_MASK

Metrics = dict[str, Any]


@dataclass
class EagerPools(ResourcePoolManager):
    """Takes the trainer's cards at once, so that whatever starts next gets the ones after them."""

    then: Callable[[], None] = lambda: None

    def create_resource_pool(self) -> None:
        super().create_resource_pool()
        for pool in self.resource_pool_dict.values():
            pool.get_placement_groups(strategy="STRICT_PACK")
        self.then()


class Trainer(PPOTrainerSync):
    role_worker_mapping: dict[Any, Any]
    resource_pool_manager: Any

    def __init__(self, config: Config, run: RunFolder, say: Callable[[str], None]) -> None:
        super().__init__(config)
        self.run, self.say = run, say
        self.model = Model.find(config.actor_rollout_ref.model.path)
        self.team = Team(config)
        self.agent_loop = AgentLoop(config, self.team, self.model)
        if config.algorithm.filter_groups.enable:
            self.replay_buffer = BoundedResampling(config, self.agent_loop, self._add_prompts_to_generate)
        self.forward_savings = dict.fromkeys(FORWARD_SAVINGS, config.tandem.savings)
        self._stall = Stall(config)
        self._grader_watch = health.GraderWatch(config.tandem.max_grader_failure_share)
        # verl would prune the old save before the new one is whole; the run folder does it afterwards.
        self._saves_to_keep, config.trainer.max_actor_ckpt_to_keep = config.trainer.max_actor_ckpt_to_keep, None

    # Starting

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        self.role_worker_mapping = dict.fromkeys(self.role_worker_mapping, ray.remote(SavingWorker))
        stock = self.resource_pool_manager
        self.resource_pool_manager = EagerPools(stock.resource_pool_spec, stock.mapping, then=self.team.start_junior)

    def on_init_end(self) -> None:
        self.team.assemble(self.llm_server_manager.server_handles, self.model.tokenizer)
        super().on_init_end()
        self.team.verify(self.global_steps)
        actors = [*self.actor_rollout_wg.workers, *(engine.actor for engine in self.team.seniors + self.team.juniors)]
        ray.get([actor.__ray_call__.remote(shared_memory.unlink_own) for actor in actors])

    def on_train_begin(self) -> None:
        ray.kill(self.llm_server_manager.global_load_balancer)  # 0.6 GiB, and our rollouts choose their own replica
        self._first_step, self._started = self.global_steps - 1, time.monotonic()

    # A step

    def prepare_step(self) -> Metrics:
        self.agent_loop.groups = {}
        with marked_timer("gen", self.timing_raw):
            return super().prepare_step()

    def _balance_batch(self, batch: Any, metrics: Metrics) -> Any:
        """Balances within each mini-batch, so that it holds the same groups on any number of ranks."""
        sampled, chosen = self.agent_loop.groups, {key.split("_")[0] for key in batch.keys}
        self._grader_watch.require_working(sampled.values())
        metrics |= sampling_metrics(list(sampled.values()))
        self.agent_loop.groups = {uid: group for uid, group in sampled.items() if uid in chosen}
        order = [key for uid in self.agent_loop.groups for key in self.agent_loop.keyed(uid)]
        if sorted(order) != sorted(batch.keys) or len(chosen) != self.config.data.train_batch_size:
            raise TandemError("The batch that verl sampled is not the one that the engines wrote.")
        size = self.config.actor_rollout_ref.actor.ppo_mini_batch_size * self.config.actor_rollout_ref.rollout.n
        return self._spread(batch, [order[start : start + size] for start in range(0, len(order), size)])

    def _spread(self, batch: Any, mini_batches: list[list[str]]) -> Any:
        """Those rows, ordered so that each rank's slice holds an even share of each mini-batch in turn."""
        tags = dict(zip(batch.keys, batch.tags, strict=True))
        by_rank: list[list[str]] = [[] for _ in range(self._ranks)]
        for keys in mini_batches:
            work = calculate_workload(torch.tensor([tags[key]["seq_len"] for key in keys]))
            for rank, share in zip(by_rank, get_seqlen_balanced_partitions(work, self._ranks, True), strict=True):
                rank += [keys[position] for position in share]
        keys = [key for rank in by_rank for key in rank]
        extra_info = batch.extra_info | self.forward_savings
        return tq.KVBatchMeta(
            keys=keys, tags=[tags[key] for key in keys], partition_id=batch.partition_id, extra_info=extra_info
        )

    @property
    def _ranks(self) -> int:
        sequence_parallel = self.config.actor_rollout_ref.actor.fsdp_config.ulysses_sequence_parallel_size
        return self.actor_rollout_wg.world_size // sequence_parallel

    def _passed(self, batch: Any) -> Any:
        """The rows that need a pass through the model: whole groups, so their advantages are unchanged."""
        if not savings.may_skip_equal_groups(self.config):
            return batch
        uids = savings.groups_to_pass(self.agent_loop.groups, self._ranks)
        return self._spread(
            batch, [[key for uid in self.agent_loop.groups if uid in uids for key in self.agent_loop.keyed(uid)]]
        )

    def _compute_old_log_prob(self, batch: Any, metrics: Metrics) -> Any:
        passed = self._passed(batch)
        super()._compute_old_log_prob(passed, metrics)
        metrics["tandem/entropy_and_kl_rollout_frac"] = len(passed) / len(batch)
        if skipped := sorted(set(batch.keys) - set(passed.keys)):
            logprobs = tq.kv_batch_get(skipped, batch.partition_id, ["rollout_log_probs"])["rollout_log_probs"]
            zeros = dict.fromkeys(("advantages", "returns", "entropy"), logprobs * 0)
            tq.kv_batch_put(skipped, batch.partition_id, TensorDict(zeros | {"old_log_probs": logprobs}, len(skipped)))
        return batch

    def _compute_advantage(self, batch: Any, metrics: Metrics) -> Any:
        passed = self._passed(batch)
        super()._compute_advantage(passed, metrics)
        if settings.junior_weight(self.config):  # verl would compare the senior with the junior's sampler too
            names = ["old_log_probs", "rollout_log_probs", SENIOR_MASK]
            data = tq.kv_batch_get(passed.keys, passed.partition_id, names).to_padded_tensor()
            if data[SENIOR_MASK].any():
                gaps = compute_offpolicy_metrics(*(data[name] for name in names))
                metrics |= {f"rollout_corr/{name}": value for name, value in gaps.items()}
        return batch

    def _update_actor(self, batch: Any, metrics: Metrics) -> Any:
        self._require_engines_masks(batch)
        batch.extra_info[SKIP_ZERO_ADVANTAGE] = savings.may_skip_equal_groups(self.config)
        batch.extra_info[JUNIOR_WEIGHT] = settings.junior_weight(self.config)
        batch = super()._update_actor(batch, metrics)
        health.require_finite_loss(metrics)
        return batch

    def _require_engines_masks(self, batch: Any) -> None:
        """Reads back what the loss is about to read."""
        written = {key: g.rollout for uid in self.agent_loop.groups for key, g in self.agent_loop.keyed(uid).items()}
        data = tq.kv_batch_get(batch.keys, batch.partition_id, ["response_mask", "loss_mask"])
        may_reject = self.config.algorithm.rollout_correction.rollout_rs
        for key, applied, counted in zip(batch.keys, data["response_mask"], data["loss_mask"], strict=True):
            weights = token_weights(written[key], settings.junior_weight(self.config))
            trained = (weights > 0).long()
            if not (counted.equal(weights) and applied.equal(trained * applied if may_reject else trained)):
                raise TandemError("The mask that reached the loss is not the engines' record of the senior's tokens.")

    def on_step_end(self) -> None:
        super().on_step_end()
        self.team.verify(self.global_steps)

    # Recording

    def _validate(self) -> Metrics:
        problems = read_problems(self.config.data.val_files)
        groups = self.agent_loop.validate(problems, self.team.solo)
        health.GraderWatch(self.config.tandem.max_grader_failure_share).require_working(groups)
        metrics = validation_metrics(groups)
        if self.config.tandem.team and self.config.tandem.team.validate:
            metrics |= validation_metrics(self.agent_loop.validate(problems, self.team.writer), "val-team", "val-team")
        if self.global_steps == 0:
            self.run.append_metrics({"step": 0, **metrics})
            self.say(console.validation_line(metrics))
        return metrics

    def _compute_metrics(
        self, batch: Any, metrics: Metrics, timing_raw: Metrics, global_steps: int, epoch: int
    ) -> None:
        super()._compute_metrics(batch, metrics, timing_raw, global_steps, epoch)
        groups = list(self.agent_loop.groups.values())
        metrics |= step_metrics(groups, self.model.text)
        records = (g.rollout.record(g.problem.id, g.text, g.reward) for group in groups for g in group)
        write_jsonl(self.run.rollouts_file(global_steps), records)
        row = {"step": global_steps} | {key: _plain(value) for key, value in metrics.items() if not key.startswith("_")}
        self.run.append_metrics(row)
        if "save_checkpoint" in timing_raw:
            export.set_precision(self.run.unfinished_weights(global_steps), self.config.tandem.export_dtype)
            self.run.commit_save(global_steps, self._saves_to_keep)
        pace = (time.monotonic() - self._started) / (global_steps - self._first_step)
        left = pace * (self.total_training_steps - global_steps)
        self.say(console.step_lines(row, self.total_training_steps, left, self._expects_junior))
        if warning := self._stall.after_step(groups):
            self.say(warning)
        self._warn_of_collapse()
        self._require_junior_takes_part()

    def _warn_of_collapse(self) -> None:
        rows = self.run.metrics()
        known = health.signs_of_collapse(rows[:-1])
        for metric, sign in health.signs_of_collapse(rows).items():
            if metric not in known:
                self.say(f"  warning: {sign}")

    @property
    def _expects_junior(self) -> bool:
        if not self.config.tandem.team:
            return False
        schedule = settings.schedule(self.config)
        return not (schedule.is_random and schedule.senior_probability == 1)

    def _require_junior_takes_part(self) -> None:
        shares = (row.get("actor/tandem_senior_token_frac") for row in reversed(self.run.metrics()))
        alone = len(list(takewhile(lambda share: share == 1, shares)))
        if self._expects_junior and alone >= self.config.tandem.team.max_steps_without_junior:
            raise TandemError(
                f"The junior has written nothing for {alone} steps, so this run has become plain GRPO. The senior "
                "never ends its turn; try SCHEDULE=word, or raise tandem.team.max_steps_without_junior."
            )


def _plain(value: Any) -> int | float:
    return int(value) if isinstance(value, numbers.Integral) else float(value)
