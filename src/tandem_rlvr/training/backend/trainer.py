"""verl's synchronous trainer, with a recipe's episodes for its batches, and guards on what it trains on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from verl.single_controller.ray import ResourcePoolManager
from verl.trainer.ppo.rollout_corr_helper import compute_offpolicy_metrics
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack import shared_memory
from tandem_rlvr.tasks.reading.reader import read_problems
from tandem_rlvr.tasks.reading.rows import stored_problem
from tandem_rlvr.tasks.reading.tables import Checked
from tandem_rlvr.training.backend import export
from tandem_rlvr.training.backend.agent_loop import AgentLoop
from tandem_rlvr.training.backend.batch import SENIOR_MASK, Batch
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.team import Team
from tandem_rlvr.training.backend.worker.fsdp_engine import (
    FORWARD_SAVINGS,
    HEAD_ON_MASK_ONLY,
    LOGPROBS_IN_BLOCKS,
    SKIP_ZERO_ADVANTAGE,
    TOKEN_WEIGHTS,
    PolicyWorker,
)
from tandem_rlvr.training.backend.worker.teacher import DISTILL_LOSS
from tandem_rlvr.training.progress import health, model_card
from tandem_rlvr.training.progress.metrics import validation_metrics
from tandem_rlvr.training.progress.recorder import Recorder

Metrics = dict[str, Any]
Rows = Any  # TransferQueue's KVBatchMeta: the keys and tags of some rows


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

    def __init__(self, config: DictConfig, job: Job, say: Callable[[str], None]) -> None:
        super().__init__(config)
        self.settings, self.run = job.settings, job.run
        self.model = Model.find(job.model_folders["senior"]).with_thinking(job.settings.tandem.thinking)
        self.team = Team(job.settings, job.model_folders)
        samplers = Sampler(self.model, job.reward), Sampler(self.model, job.validation_reward)
        self.agent_loop = AgentLoop(job.settings, job.recipe, self.team, *samplers)
        self.recorder = Recorder(job.run, job.settings, job.recipe, self.model, say)
        self.forward_savings = dict.fromkeys(FORWARD_SAVINGS, job.settings.tandem.savings)
        if job.settings.distills:  # the teacher's loss builds on these
            self.forward_savings |= {HEAD_ON_MASK_ONLY: True, LOGPROBS_IN_BLOCKS: True}

    # Starting

    def _build_replay_buffer(self) -> "Trainer":
        """verl's would poll for rows, expect n of them for each problem, and refill without a bound. See `sample`."""
        return self

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        stock = self.resource_pool_manager
        if self.settings.distills:  # the teacher is the reference model, which verl builds only for a KL term
            stock.mapping[Role.ActorRolloutRef] = stock.mapping[next(iter(self.role_worker_mapping))]
        roles = [Role.ActorRolloutRef] if self.settings.distills else self.role_worker_mapping
        self.role_worker_mapping = dict.fromkeys(roles, ray.remote(PolicyWorker))
        self.resource_pool_manager = EagerPools(stock.resource_pool_spec, stock.mapping, then=self.team.start_junior)

    def on_init_end(self) -> None:
        self.team.assemble(self.llm_server_manager.server_handles, self.model.tokenizer)
        super().on_init_end()
        if self.settings.distills:
            self.actor_rollout_wg.appoint_teacher(str(self.run.path))
        self.team.verify(self.global_steps)
        if step := self._junior_step(self.global_steps):
            self.team.refresh_junior(self.run.weights(step), is_present_senior=step == self.global_steps)
        actors = [*self.actor_rollout_wg.workers, *(engine.actor for engine in self.team.engines)]
        ray.get([actor.__ray_call__.remote(shared_memory.unlink_own) for actor in actors])

    def on_train_begin(self) -> None:
        ray.kill(self.llm_server_manager.global_load_balancer)  # 0.6 GiB, and our rollouts choose their own replica
        self.recorder.begin(self.global_steps, self.total_training_steps)

    # A step

    def prepare_step(self) -> Metrics:
        return {}

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Rows, Metrics]:
        """Runs the step's episodes, and puts their rows into verl's queue."""
        self.episodes, self.sampled = self.agent_loop.draw(global_steps, self._next_problems)
        self.recorder.require_grader_works(self.sampled)
        groups = {name: group for episode in self.episodes for name, group in episode.groups.items()}
        self.batch = Batch(groups, self.settings, self.settings.data_parallel_ranks)
        fields = self.batch.fields()
        tags = self.batch.tags(list(fields), global_steps)
        tq.kv_batch_put(list(fields), partition_id, list_of_dict_to_tensordict(list(fields.values())), tags)
        return self._spread(self.batch.mini_batches, partition_id, self.forward_savings), {}

    def _next_problems(self, count: int) -> list[Problem]:
        data = self._next_train_batch(count)
        names = {
            "data_source": "data_source",
            "prompt": "raw_prompt",
            "reward_model": "reward_model",
            "extra_info": "extra_info",
        }
        rows = zip(*(data[column] for column in names.values()), strict=True)
        return [stored_problem(Checked(zip(names, row, strict=True))) for row in rows]

    def _spread(self, mini_batches: list[list[str]], partition_id: str, extra_info: dict[str, Any]) -> Rows:
        """Those rows, ordered so that each rank's slice holds an even share of each mini-batch in turn."""
        by_rank: list[list[str]] = [[] for _ in range(self.batch.ranks)]
        for keys in mini_batches:
            work = calculate_workload(
                torch.tensor([tag["seq_len"] for tag in self.batch.tags(keys, self.global_steps)])
            )
            for rank, share in zip(by_rank, get_seqlen_balanced_partitions(work, len(by_rank), True), strict=True):
                rank += [keys[position] for position in share]
        keys = [key for rank in by_rank for key in rank]
        tags = self.batch.tags(keys, self.global_steps)
        return tq.KVBatchMeta(keys=keys, tags=tags, partition_id=partition_id, extra_info=dict(extra_info))

    def _balance_batch(self, rows: Rows, metrics: Metrics) -> Rows:
        """verl would balance across mini-batches, so that what each holds would depend on the number of ranks."""
        return rows

    def _needing_a_pass(self, rows: Rows) -> Rows:
        """Those that must go through the model: whole groups, so their advantages are unchanged."""
        if not self.batch.may_skip_equal_groups:
            return rows
        return self._spread([self.batch.keys_with_a_gradient()], rows.partition_id, rows.extra_info)

    def _compute_old_log_prob(self, rows: Rows, metrics: Metrics) -> Rows:
        needed = self._needing_a_pass(rows)
        super()._compute_old_log_prob(needed, metrics)
        real = set(rows.keys) - self.batch.padding
        metrics["tandem/entropy_and_kl_rollout_frac"] = len(real.intersection(needed.keys)) / len(real)
        if skipped := sorted(set(rows.keys) - set(needed.keys)):
            logprobs = tq.kv_batch_get(skipped, rows.partition_id, ["rollout_log_probs"])["rollout_log_probs"]
            zeros = dict.fromkeys(("advantages", "returns", "entropy"), logprobs * 0)
            tq.kv_batch_put(skipped, rows.partition_id, TensorDict(zeros | {"old_log_probs": logprobs}, len(skipped)))
        return rows

    def _compute_advantage(self, rows: Rows, metrics: Metrics) -> Rows:
        needed = self._needing_a_pass(rows)
        super()._compute_advantage(needed, metrics)
        if own := {key: row for key in needed.keys if (row := self.batch.rows[key]).advantage is not None}:
            by_token = [row.advantage * (self.batch.token_weights(key) > 0).float() for key, row in own.items()]
            values = torch.nested.as_nested_tensor(by_token, layout=torch.jagged)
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

    def _update_actor(self, rows: Rows, metrics: Metrics) -> Rows:
        self._read_back(rows)
        rows.extra_info[SKIP_ZERO_ADVANTAGE] = self.batch.may_skip_equal_groups
        rows.extra_info[TOKEN_WEIGHTS] = json.dumps(self.batch.weights if self.batch.is_weighted else [])
        models = self.config.actor_rollout_ref  # verl takes the product of these two for the rows of a mini-batch
        models.actor.ppo_mini_batch_size, models.rollout.n = len(self.batch.mini_batches[0]), 1
        rows = super()._update_actor(rows, metrics)
        health.require_finite_loss(metrics)
        if self.settings.distills:
            metrics[f"{self.settings.tandem.arm}/{DISTILL_LOSS}"] = metrics.pop(f"actor/{DISTILL_LOSS}")
            self.actor_rollout_wg.require_teacher_intact()
        return rows

    def _read_back(self, rows: Rows) -> None:
        """Checks the masks that the loss is about to read, and keeps its advantages for the step's records."""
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

    def on_step_end(self) -> None:
        super().on_step_end()
        self.team.verify(self.global_steps)

    def _junior_step(self, steps_done: int) -> int:
        return self.settings.team.refreshed_at(steps_done) if self.settings.team else 0

    # Recording

    def _validate(self) -> Metrics:
        file = self.run.problems_file("validation", self.settings.tandem.builds_rows)
        problems = read_problems(str(file), answers_optional=True)
        groups = self.agent_loop.validate(problems, self.team.solo)
        responses = [response for group in groups for response in group]
        health.GraderWatch(self.settings.tandem.max_grader_failure_share).require_working(responses)
        metrics = validation_metrics(groups)
        as_team = []
        if self.settings.team and self.settings.team.validates:
            as_team = self.agent_loop.validate(problems, self.team.in_turns)
            metrics |= validation_metrics(as_team, "val-team", "val-team")
        self.recorder.record_validation(self.global_steps, responses, [each for group in as_team for each in group])
        if self.settings.trainer.validation_data_dir or self.config.trainer.log_val_generations:
            scores = [response.record()["reward"] for response in responses]
            self._maybe_log_val_generations(self._prompts(responses), [response.text for response in responses], scores)
            self._dump(responses, scores, self.settings.trainer.validation_data_dir)
        if self.global_steps == 0:
            self.recorder.record_first_validation(metrics)
        return metrics

    def _log_rollout_data(self, rows: Rows, timing_raw: Metrics, folder: str) -> None:
        trained = [row for key, row in self.batch.rows.items() if key not in self.batch.padding]
        self._dump([row.response for row in trained], [row.reward for row in trained], folder)

    def _dump(self, responses: Sequence[Response], scores: list[float], folder: str | None) -> None:
        """In verl's own format, for its settings that ask for that."""
        if folder:
            texts, golds = [each.text for each in responses], [each.problem.answer for each in responses]
            self._write_generations(self._prompts(responses), texts, golds, scores, {}, folder, self.global_steps)

    def _prompts(self, responses: Sequence[Response]) -> list[str]:
        return self.model.tokenizer.decode([each.prompt_ids for each in responses], skip_special_tokens=True)

    def _compute_metrics(
        self, rows: Rows, metrics: Metrics, timing_raw: Metrics, global_steps: int, epoch: int
    ) -> None:
        super()._compute_metrics(rows, metrics, timing_raw, global_steps, epoch)
        if self.settings.team and self.settings.team.refresh_every:
            metrics["tandem/junior_step"] = self._junior_step(global_steps - 1)
        self.recorder.record_step(global_steps, metrics, self.episodes, self.sampled, self.advantages)
        if "save_checkpoint" in timing_raw:
            export.set_precision(self.run.unfinished_weights(global_steps), self.settings.tandem.export_dtype)
            model_card.write(self.run, self.settings, global_steps, self.run.unfinished_weights(global_steps))
            self.run.commit_save(global_steps, self.settings.trainer.max_actor_ckpt_to_keep)
        if self._junior_step(global_steps) == global_steps < self.total_training_steps:
            self.team.refresh_junior(self.run.weights(global_steps), is_present_senior=True)
        self.recorder.report_step(self.episodes)
