"""verl's synchronous trainer, with a recipe's episodes for its batches. It runs the loop for all of a run's models."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from omegaconf import DictConfig
from verl.single_controller.ray import ResourcePoolManager
from verl.utils.debug import marked_timer

from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.data.reading.reader import read_stored
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.folder import RECORDED, VALIDATION_OWED
from tandem_rlvr.sampling.curriculum import Curriculum
from tandem_rlvr.sampling.graded import own_answer, plain_answer
from tandem_rlvr.sampling.recipe import HANDOFF
from tandem_rlvr.stack import shared_memory
from tandem_rlvr.training.backend import export
from tandem_rlvr.training.backend.further_trainer import FurtherTrainer
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.junior_check import JuniorCheck
from tandem_rlvr.training.backend.learner import Learner, Metrics, QueuedRows
from tandem_rlvr.training.backend.positions import POSITION
from tandem_rlvr.training.backend.run_engines import RunEngines
from tandem_rlvr.training.backend.step_sampler import StepSampler
from tandem_rlvr.training.config.trees import plain
from tandem_rlvr.training.progress import console, health, model_card, time_limit
from tandem_rlvr.training.progress.metrics import validation_metrics
from tandem_rlvr.training.progress.recorder import Recorder


@dataclass
class EagerPools(ResourcePoolManager):
    """verl's resource pools, which take the trainer's GPUs at once, so that whatever starts next gets the others."""

    then: Callable[[], None] = lambda: None

    def create_resource_pool(self) -> None:
        super().create_resource_pool()
        for pool in self.resource_pool_dict.values():
            pool.get_placement_groups(strategy="STRICT_PACK")
        self.then()


class Trainer(Learner):
    def __init__(self, config: DictConfig, job: Job, say: Callable[[str], None]) -> None:
        super().__init__(config, job.settings, job.recipe.senior_role)
        self.run, self.recipe, ours = job.run, job.recipe, job.settings.tandem
        senior = Model.find(job.model_folders["senior"]).with_template(ours.chat_template, ours.stop_at)
        self.model = senior.with_thinking(ours.thinking)
        self.problems = read_stored(job.run.problems_file("train", ours.builds_rows))
        self.engines = RunEngines(job.settings, job.recipe, job.model_folders)
        self.further = {role: FurtherTrainer(self, job, role) for role in job.settings.further_trained}
        self.learner: Learner = self  # the trainer of the step in hand
        curriculum = Curriculum(self.problems, ours.seed, job.settings.hides_answers) if ours.curriculum else None
        self.sampler = StepSampler(
            job.settings, job.recipe, self.engines, job.reward, job.validation_reward, job.environment, say, curriculum
        )
        self.recorder = Recorder(job.run, job.settings, job.recipe, say)
        self.junior_check = JuniorCheck(job.settings, job.recipe.junior_role, self.engines.text_juniors, say)
        self._is_training = False  # until then, verl asks only for the validation of the starting model

    @property
    def learners(self) -> list[Learner]:
        return [self, *self.further.values()]

    # Starting

    def _build_replay_buffer(self) -> "Trainer":
        """Stand in for verl's replay buffer, which would poll, expect n rows a problem, and refill without a bound."""
        return self

    def _init_dataloader(self) -> None:
        super()._init_dataloader()
        for each in self.learners if self.further else ():
            each.plan_updates(self.recipe.steps_of(each.role, self.total_training_steps, self.settings))

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        stock = self.resource_pool_manager
        self.resource_pool_manager = EagerPools(
            stock.resource_pool_spec,
            stock.mapping,
            max_colocate_count=max(stock.max_colocate_count, len(self.learners)),
            then=self.engines.frozen.start_on_own_gpus,
        )

    def _load_checkpoint(self) -> None:
        super()._load_checkpoint()
        if self.global_steps and self.recipe.advantages:
            self.sampler.state = plain(read_json(self.run.recipe_state(self.global_steps)))
        if self.global_steps and self.sampler.remembers_problems:
            self.sampler.restore(plain(read_json(self.run.sampler_state(self.global_steps))))

    def on_init_end(self) -> None:
        for each in self.further.values():  # Each engine measures the free memory, so it starts while the others sleep.
            each._setup()
        self.engines.assemble({each.role: each.llm_server_manager.server_handles for each in self.learners}, self.model)
        self._sync()
        self.engines.remember_frozen_weights()
        if self.settings.distills:
            self.actor_rollout_wg.appoint_teacher(str(self.run.path))
        self._verify_engines()
        if self.global_steps:  # verl would validate again whenever a run resumes.
            self.config.trainer.val_before_train = False
        # A team's validation that a restart cut short must meet the junior that it would have met.
        is_behind = self.run.owes_validation() and bool(self.settings.team and self.settings.team.validates)
        if step := self._junior_step(self.global_steps - is_behind):
            self.engines.refresh_junior(self.run.weights(step), is_present_senior=step == self.global_steps)
        workers = [worker for each in self.learners for worker in each.actor_rollout_wg.workers]
        actors = [*workers, *(engine.actor for engine in self.engines.all)]
        ray.get([actor.__ray_call__.remote(shared_memory.unlink_own) for actor in actors])

    def on_train_begin(self) -> None:
        for each in self.learners:
            ray.kill(each.llm_server_manager.global_load_balancer)  # 0.6 GiB, and our rollouts choose their own replica
        if self.run.owes_validation():
            self.global_steps -= 1  # verl has already counted the next step
            self._make_up_validation()
            self.global_steps += 1
        self._is_training = True
        self.recorder.begin(self.global_steps, self.total_training_steps)

    def _make_up_validation(self) -> None:
        """Validate the checkpoint that the run resumes from, as the last launch ended before it could."""
        if self.settings.trainer.test_freq <= 0:  # the user has since turned validation off
            self.run.add_validation({})
            return self._refresh_junior_if_due()
        row = self.run.metrics()[-1]
        del row["step"], row[VALIDATION_OWED]
        metrics = self._validate_step()
        self.logger.log(data=row | metrics, step=self.global_steps)
        self.recorder.say(console.validation_line(metrics))
        self._refresh_junior_if_due()

    # A step

    def prepare_step(self) -> Metrics:
        return {}

    def _step_once(self, metrics: Metrics, timing_raw: Metrics, batch_size: int) -> QueuedRows:
        if further := self.further.get(self.recipe.role_at(self.global_steps, self.settings)):
            self.learner, further.global_steps = further, self.global_steps
            return further._step_once(metrics, timing_raw, batch_size)
        self.learner = self
        return super()._step_once(metrics, timing_raw, batch_size)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[QueuedRows, Metrics]:
        """Run the step's episodes, and put their rows into verl's queue."""
        for junior in self.engines.text_juniors.values():
            junior.latest.clear()  # A validation samples in another way.
        self.episodes, self.sampled = self.sampler.draw(global_steps, self._next_problems)
        self.recorder.require_grader_works(self.sampled)
        groups = {name: group for episode in self.episodes for name, group in episode.groups.items()}
        return self.learner.enqueue(groups, partition_id), self._check_juniors()

    def _check_juniors(self) -> Metrics:
        responses = [each for episode in self.sampled for each in episode.responses]
        step = self._junior_step(self.global_steps - 1)
        folders = {**self.engines.model_folders, **({"junior": str(self.run.weights(step))} if step else {})}
        return self.junior_check.require_agreement(responses, folders)

    def _next_problems(self, count: int) -> list[Problem]:
        return [self.problems[position] for position in self._next_train_batch(count)[POSITION]]

    def on_sample_end(self) -> None:
        super().on_sample_end()
        for each in self.further.values():
            each.checkpoint_manager.sleep_replicas()
        self.engines.frozen.sleep()

    def on_step_end(self) -> None:
        if time_limit.calls_for_save(self.settings.trainer, self.global_steps, self.timing_raw, self.run):
            with marked_timer(time_limit.SAVE_TIMER, self.timing_raw):  # now, while the engines sleep
                self._save_checkpoint()
        with marked_timer("update_weights", self.timing_raw):
            self._sync()
        self._verify_engines()

    def _sync(self) -> None:
        """Send each trained model's weights to its engines, one model after another, as they share a socket.

        A model that did not learn in this step needs them too, since on a GPU an engine's sleep discards its weights.
        """
        for each in self.learners:
            each.checkpoint_manager.update_weights(self.global_steps)
        self.engines.frozen.wake()  # only now, as the sync needs their room on the GPU

    def _verify_engines(self) -> None:
        self.engines.verify(self.global_steps)
        if not self.settings.quantizes_engine:
            self.engines.verify_trained(
                {each.role: each.actor_rollout_wg.sent_checksums()[0] for each in self.learners}
            )

    def _junior_step(self, steps_done: int) -> int:
        return self.settings.team.refreshed_at(steps_done) if self.settings.team else 0

    def _refresh_junior_if_due(self) -> None:
        if self._junior_step(self.global_steps) == self.global_steps < self.total_training_steps:
            self.engines.refresh_junior(self.run.weights(self.global_steps), is_present_senior=True)

    # Recording

    def _save_checkpoint(self) -> None:
        for each in self.learners:
            each.gap_watch.require_fit_to_save()
        super()._save_checkpoint()
        for further in self.further.values():
            further.save(self.global_steps)
        if self.recipe.advantages:
            write_json(self.run.recipe_state(self.global_steps), self.sampler.state)
        if self.sampler.remembers_problems:
            write_json(self.run.sampler_state(self.global_steps), self.sampler.memory())

    def _validate(self) -> Metrics:
        """Validate before training begins.

        Later validations wait for `_compute_metrics`, which first commits the checkpoint.
        """
        if self._is_training:
            return {}
        began = time.perf_counter()
        metrics = self._sample_validation() | {"timing_s/testing": time.perf_counter() - began}
        self.recorder.record_first_validation(metrics)
        return metrics

    def _validate_step(self) -> Metrics:
        """Validate the latest step, and add the outcome to its line of metrics and to its checkpoint."""
        began = time.perf_counter()
        metrics = self._sample_validation() | {"timing_s/testing": time.perf_counter() - began}
        self.run.add_validation(metrics)
        if self.run.has_weights(self.global_steps):
            for each in self.learners:
                self._write_model_card(each, self.run.weights(self.global_steps, each.further_role))
        return metrics

    def _sample_validation(self) -> Metrics:
        problems = read_stored(self.run.problems_file("validation", self.settings.tandem.builds_rows))
        evaluation, team = self.recipe.evaluations_for(self.settings)[0], (self.role, str(self.recipe.junior_role))
        writers = team if evaluation.name == HANDOFF else team[:1]
        play = partial(own_answer, evaluation) if evaluation.episode else partial(plain_answer, writers)
        groups = self.sampler.validate(problems, play)
        responses = [response for group in groups for response in group]
        health.GraderWatch(self.settings.tandem.max_grader_failure_share).require_working(responses)
        metrics = validation_metrics(groups, evaluation=evaluation)
        if self.settings.tandem.environment:
            metrics["val-aux/environment/failed_groups"] = len(problems) - len(groups)
        as_team = []
        if self.settings.team and self.settings.team.validates:
            as_team = self.sampler.validate(problems, partial(plain_answer, team))
            metrics |= validation_metrics(as_team, "val-team", "val-team")
        metrics[RECORDED[True]] = len(responses) + sum(map(len, as_team))
        self.recorder.record_validation(self.global_steps, responses, [each for group in as_team for each in group])
        if self.settings.trainer.validation_data_dir or self.config.trainer.log_val_generations:
            scores = [response.record()["reward"] for response in responses]
            self._maybe_log_val_generations(self._prompts(responses), [response.text for response in responses], scores)
            self._dump(responses, scores, self.settings.trainer.validation_data_dir)
        return metrics

    def _log_rollout_data(self, rows: QueuedRows, timing_raw: Metrics, folder: str) -> None:
        trained = [row for key, row in self.learner.batch.rows.items() if key not in self.learner.batch.padding]
        self._dump([row.response for row in trained], [row.reward for row in trained], folder)

    def _dump(self, responses: Sequence[Response], scores: list[float], folder: str | None) -> None:
        """Write responses in verl's own format, if one of its settings has named a folder for that."""
        if folder:
            texts, golds = [each.text for each in responses], [each.problem.answer for each in responses]
            self._write_generations(self._prompts(responses), texts, golds, scores, {}, folder, self.global_steps)

    def _prompts(self, responses: Sequence[Response]) -> list[str]:
        models: list[Any] = [each.tokenizer for each in responses]
        return [
            model.tokenizer.decode(each.prompt_ids, skip_special_tokens=True)
            for model, each in zip(models, responses, strict=True)
        ]

    def _compute_metrics(
        self, rows: QueuedRows, metrics: Metrics, timing_raw: Metrics, global_steps: int, epoch: int
    ) -> None:
        validates = timing_raw.pop("testing", None) is not None  # verl has timed its call of `_validate`
        super()._compute_metrics(rows, metrics, timing_raw, global_steps, epoch)
        if self.settings.team and self.settings.team.refresh_every:
            metrics["tandem/junior_step"] = self._junior_step(global_steps - 1)
        self.recorder.record_step(
            global_steps, metrics, self.episodes, self.sampled, self.learner.advantages, validates
        )
        if "save_checkpoint" in timing_raw:
            self._commit_save()
        elif time_limit.SAVE_TIMER in timing_raw:
            self._commit_resume_state()
        validation = self._validate_step() if validates else {}
        metrics |= validation
        self._refresh_junior_if_due()
        self.recorder.report_step(self.episodes, validation)

    def _commit_save(self) -> None:
        for each in self.learners:
            folder = self.run.unfinished_weights(self.global_steps, each.further_role)
            export.set_precision(folder, self.settings.tandem.export_dtype)
            export.set_template(folder, each.settings.tandem.chat_template)
            export.set_stop_string(folder, each.settings.tandem.stop_at)
            self._write_model_card(each, folder)
        self.run.commit_save(self.global_steps, self.settings.trainer.max_actor_ckpt_to_keep)

    def _write_model_card(self, learner: Learner, folder: Path) -> None:
        model_card.write(self.run, self.settings, self.global_steps, folder, learner.further_role)

    def _commit_resume_state(self) -> None:
        """Commit a checkpoint that a time limit forced.

        Its weights do not go to hf/, which is the same however jobs are cut.
        """
        for each in self.learners:
            shutil.rmtree(self.run.unfinished_weights(self.global_steps, each.further_role))
        self.run.commit_save(self.global_steps, self.settings.trainer.max_actor_ckpt_to_keep)
        self.recorder.say(f"Saved step {self.global_steps} to resume from, as the job's time limit is near.")
