"""verl's synchronous trainer, with a recipe's episodes for its batches. It runs the loop for all of a run's models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ray
from omegaconf import DictConfig
from verl.single_controller.ray import ResourcePoolManager
from verl.utils.debug import marked_timer

from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.core.settings import VERIFIER
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack import shared_memory
from tandem_rlvr.tasks.reading.reader import read_problems
from tandem_rlvr.tasks.reading.rows import stored_problem
from tandem_rlvr.tasks.reading.tables import Checked
from tandem_rlvr.training.backend import export
from tandem_rlvr.training.backend.agent_loop import AgentLoop
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.learner import Learner, Metrics, Rows
from tandem_rlvr.training.backend.second_trainer import SecondTrainer
from tandem_rlvr.training.backend.team import Team
from tandem_rlvr.training.config.trees import plain
from tandem_rlvr.training.progress import health, model_card
from tandem_rlvr.training.progress.metrics import validation_metrics
from tandem_rlvr.training.progress.recorder import Recorder


@dataclass
class EagerPools(ResourcePoolManager):
    """Takes the trainer's cards at once, so that whatever starts next gets the ones after them."""

    then: Callable[[], None] = lambda: None

    def create_resource_pool(self) -> None:
        super().create_resource_pool()
        for pool in self.resource_pool_dict.values():
            pool.get_placement_groups(strategy="STRICT_PACK")
        self.then()


class Trainer(Learner):
    def __init__(self, config: DictConfig, job: Job, say: Callable[[str], None]) -> None:
        super().__init__(config, job.settings)
        self.run, self.recipe, ours = job.run, job.recipe, job.settings.tandem
        self.model = (
            Model.find(job.model_folders["senior"]).with_template(ours.chat_template).with_thinking(ours.thinking)
        )
        self.team = Team(job.settings, job.model_folders)
        self.verifier = SecondTrainer(self, job) if ours.trains_verifier else None
        self.learner: Learner = self  # of the step in hand
        samplers = Sampler(self.model, job.reward), Sampler(self.model, job.validation_reward)
        second = self.verifier and (self.verifier.settings, Sampler(self.verifier.model, job.reward))
        self.agent_loop = AgentLoop(job.settings, job.recipe, self.team, *samplers, second or None)
        self.recorder = Recorder(job.run, job.settings, job.recipe, self.model, say)

    @property
    def learners(self) -> list[Learner]:
        return [self, self.verifier] if self.verifier else [self]

    # Starting

    def _build_replay_buffer(self) -> "Trainer":
        """verl's would poll for rows, expect n of them for each problem, and refill without a bound. See `sample`."""
        return self

    def _init_dataloader(self) -> None:
        super()._init_dataloader()
        if self.verifier:
            its_steps = self.recipe.verifier_steps(self.total_training_steps, self.settings)
            self.plan_updates(self.total_training_steps - its_steps)
            self.verifier.plan_updates(its_steps)

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        stock = self.resource_pool_manager
        self.resource_pool_manager = EagerPools(stock.resource_pool_spec, stock.mapping, then=self.team.start_junior)

    def _load_checkpoint(self) -> None:
        super()._load_checkpoint()
        if self.global_steps and self.recipe.advantages:
            self.agent_loop.state = plain(read_json(self.run.recipe_state(self.global_steps)))

    def on_init_end(self) -> None:
        if self.verifier:  # while our own engine is asleep, as each measures the free memory
            self.verifier._setup()
            self.team.seat_verifier(self.verifier.llm_server_manager.server_handles)
        self.team.assemble(self.llm_server_manager.server_handles, self.model.tokenizer)
        self._sync()
        if self.settings.distills:
            self.actor_rollout_wg.appoint_teacher(str(self.run.path))
        self._verify_engines()
        if step := self._junior_step(self.global_steps):
            self.team.refresh_junior(self.run.weights(step), is_present_senior=step == self.global_steps)
        workers = [worker for each in self.learners for worker in each.actor_rollout_wg.workers]
        actors = [*workers, *(engine.actor for engine in self.team.engines)]
        ray.get([actor.__ray_call__.remote(shared_memory.unlink_own) for actor in actors])

    def on_train_begin(self) -> None:
        for each in self.learners:
            ray.kill(each.llm_server_manager.global_load_balancer)  # 0.6 GiB, and our rollouts choose their own replica
        self.recorder.begin(self.global_steps, self.total_training_steps)

    # A step

    def prepare_step(self) -> Metrics:
        return {}

    def _step_once(self, metrics: Metrics, timing_raw: Metrics, batch_size: int) -> Rows:
        if self.verifier and self.recipe.role_at(self.global_steps, self.settings) == VERIFIER:
            self.learner = self.verifier
            self.verifier.global_steps = self.global_steps
            return self.verifier._step_once(metrics, timing_raw, batch_size)
        self.learner = self
        return super()._step_once(metrics, timing_raw, batch_size)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Rows, Metrics]:
        """Runs the step's episodes."""
        self.episodes, self.sampled = self.agent_loop.draw(global_steps, self._next_problems)
        self.recorder.require_grader_works(self.sampled)
        groups = {name: group for episode in self.episodes for name, group in episode.groups.items()}
        return self.learner.enqueue(groups, partition_id), {}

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

    def on_sample_end(self) -> None:
        super().on_sample_end()
        if self.verifier:
            self.verifier.checkpoint_manager.sleep_replicas()

    def on_step_end(self) -> None:
        with marked_timer("update_weights", self.timing_raw):
            self._sync()
        self._verify_engines()

    def _sync(self) -> None:
        """The idle model's too, as on a GPU its sleep has discarded them. They share a socket, so they take turns."""
        for each in self.learners:
            each.checkpoint_manager.update_weights(self.global_steps)

    def _verify_engines(self) -> None:
        self.team.verify(self.global_steps)
        if self.verifier:
            sent = (each.actor_rollout_wg.sent_checksum()[0] for each in self.learners)
            self.team.verify_both(self.recipe.trained_role, *sent)

    def _junior_step(self, steps_done: int) -> int:
        return self.settings.team.refreshed_at(steps_done) if self.settings.team else 0

    # Recording

    def _save_checkpoint(self) -> None:
        super()._save_checkpoint()
        if self.verifier:
            self.verifier.save(self.global_steps)
        if self.recipe.advantages:
            write_json(self.run.recipe_state(self.global_steps), self.agent_loop.state)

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
        trained = [row for key, row in self.learner.batch.rows.items() if key not in self.learner.batch.padding]
        self._dump([row.response for row in trained], [row.reward for row in trained], folder)

    def _dump(self, responses: Sequence[Response], scores: list[float], folder: str | None) -> None:
        """In verl's own format, for its settings that ask for that."""
        if folder:
            texts, golds = [each.text for each in responses], [each.problem.answer for each in responses]
            self._write_generations(self._prompts(responses), texts, golds, scores, {}, folder, self.global_steps)

    def _prompts(self, responses: Sequence[Response]) -> list[str]:
        model = self.verifier.model if self.verifier and responses[0].tokenizer is not self.model else self.model
        return model.tokenizer.decode([each.prompt_ids for each in responses], skip_special_tokens=True)

    def _compute_metrics(
        self, rows: Rows, metrics: Metrics, timing_raw: Metrics, global_steps: int, epoch: int
    ) -> None:
        super()._compute_metrics(rows, metrics, timing_raw, global_steps, epoch)
        if self.settings.team and self.settings.team.refresh_every:
            metrics["tandem/junior_step"] = self._junior_step(global_steps - 1)
        self.recorder.record_step(global_steps, metrics, self.episodes, self.sampled, self.learner.advantages)
        if "save_checkpoint" in timing_raw:
            for each in self.learners:
                folder = self.run.unfinished_weights(global_steps, verifier=each is not self)
                export.set_precision(folder, self.settings.tandem.export_dtype)
                export.set_template(folder, each.settings.tandem.chat_template)
                model_card.write(self.run, self.settings, global_steps, folder, is_second=each is not self)
            self.run.commit_save(global_steps, self.settings.trainer.max_actor_ckpt_to_keep)
        if self._junior_step(global_steps) == global_steps < self.total_training_steps:
            self.team.refresh_junior(self.run.weights(global_steps), is_present_senior=True)
        self.recorder.report_step(self.episodes)
