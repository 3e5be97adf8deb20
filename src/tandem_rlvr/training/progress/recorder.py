"""After each step: its lines in the run folder, its line in the terminal, and any warning or stop that is due."""

import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.runs.folder import OPTIMIZER_STEPS, RECORDED, VALIDATION_OWED, RunFolder, updates_key
from tandem_rlvr.sampling.episodes import Episode, summary_of_step
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.training.progress import console, health
from tandem_rlvr.training.progress.metrics import dropping_metrics, sampling_metrics, step_metrics
from tandem_rlvr.training.progress.sampler_gap import SAMPLER_GAP
from tandem_rlvr.training.progress.stall import Stall

OF_THE_LEARNER = (  # how the metrics begin that describe the model which a step trains
    *("actor/", "critic/", "rollout_corr/", "response", "prompt_length/", "variance_proxy/"),
    *("tandem/mixed_group_frac", "tandem/sampled_reward", SAMPLER_GAP, OPTIMIZER_STEPS),
)


class Recorder:
    def __init__(self, run: RunFolder, settings: Settings, recipe: Recipe, say: Callable[[str], None]) -> None:
        self.run, self.settings, self.recipe, self.say = run, settings, recipe, say
        self.grader_watch = health.GraderWatch(settings.tandem.max_grader_failure_share)
        self._stall = Stall(settings)
        team = settings.team if recipe.takes_turns else None
        share = team.schedule.senior_probability if team and team.schedule.is_random else None
        self._expects_junior, self._expects_senior = bool(team and share != 1), bool(team and share != 0)

    def begin(self, first_step: int, last_step: int) -> None:
        self._first_step, self._last_step, self._started = first_step, last_step, time.monotonic()

    def require_grader_works(self, sampled: Sequence[Episode]) -> None:
        self.grader_watch.require_working([response for episode in sampled for response in episode.responses])

    def record_first_validation(self, metrics: dict[str, Any]) -> None:
        self.run.append_metrics({"step": 0, **metrics})
        self.say(console.validation_line(metrics))

    def record_validation(self, step: int, alone: Sequence[Response], as_team: Sequence[Response]) -> None:
        records = (each.record() | {"team": some is as_team} for some in (alone, as_team) for each in some)
        write_jsonl(self.run.validation_file(step), records)

    def record_step(
        self,
        step: int,
        metrics: dict[str, Any],
        trained: Sequence[Episode],
        sampled: Sequence[Episode],
        advantages: Mapping[int, float | list[float]],
        validates: bool = False,
    ) -> None:
        """Add our figures to verl's `metrics`. Among the rollouts, the episodes that were trained on come first."""
        self._summary = summary_of_step(self.recipe, sampled)
        metrics |= step_metrics(trained, self.recipe.senior_role if self.settings.further_trained else None)
        metrics |= sampling_metrics(sampled, self.settings.data.train_batch_size)
        if self.settings.tandem.environment:
            metrics["environment/failed_groups"] = sum(bool(episode.environment_fault) for episode in sampled)
        metrics["tandem/troubled"] = int(bool(self._summary.fault))
        if self.settings.algorithm.filter_groups.enable:
            metrics |= dropping_metrics(trained, sampled)
        metrics |= {f"{self.recipe.name}/{name}": _plain(value) for name, value in self._summary.numbers.items()}
        dropped = [
            episode
            for episode in sampled
            if episode.responses and all(episode.responses is not each.responses for each in trained)
        ]
        records = (record for episode in (*trained, *dropped) for record in episode.records(advantages))
        write_jsonl(self.run.rollouts_file(step), records)
        metrics[RECORDED[False]] = sum(len(episode.responses) for episode in (*trained, *dropped))
        self._latest = {"step": step} | metrics
        further = self.settings.further_trained
        self._role = self.recipe.role_at(step, self.settings) if further else None
        for role in (self.recipe.senior_role, *further) if further else ():
            metrics[updates_key(role)] = self.recipe.steps_of(role, step, self.settings)
        if self._role in further:  # Its figures get keys of their own, so that no curve mixes two models.
            own = {key: metrics.pop(key) for key in list(metrics) if _is_of_the_learner(key)}
            metrics |= {f"{self._role}/{key}": value for key, value in own.items()}
        row = {"step": step} | {key: _plain(value) for key, value in metrics.items() if not key.startswith("_")}
        self.run.append_metrics(row | ({VALIDATION_OWED: 1} if validates else {}))

    def report_step(self, trained: Sequence[Episode], validation: Mapping[str, float]) -> None:
        self._latest |= validation
        step, rows = self._latest["step"], self.run.metrics()
        pace = (time.monotonic() - self._started) / (step - self._first_step + 1)
        own = {label: f"{self.recipe.name}/{name}" for label, name in self._summary.shown.items()}
        left = pace * (self._last_step - step)
        self.say(console.step_lines(self._latest, self._last_step, left, self._expects_junior, own, self._role))
        if not self._latest.get(SAMPLER_GAP, 0) <= self.settings.tandem.max_sampler_gap:
            self.say(
                "  warning: the engine and the trainer disagree on this step's tokens. If that lasts, the run stops"
            )
        for sentence in filter(None, (self._summary.fault, self._summary.warning)):
            self.say(f"  warning: {sentence}")
        if warning := self._stall.after_step([group for episode in trained for group in episode.groups.values()]):
            self.say(warning)
        known = health.signs_of_collapse(rows[:-1], self.settings.further_trained)
        for metric, sign in health.signs_of_collapse(rows, self.settings.further_trained).items():
            if metric not in known:
                self.say(f"  warning: {sign}")
        self.require_junior_takes_part(rows)
        limit = self.settings.tandem.max_troubled_steps
        if [row.get("tandem/troubled") for row in rows[-limit:]] == [1] * limit:
            raise TandemError(
                f"{self._summary.fault} That makes {limit} such steps in a row. To go on, raise "
                "tandem.max_troubled_steps."
            )

    def require_junior_takes_part(self, rows: Sequence[Mapping[str, Any]]) -> None:
        limit = self.settings.team.max_steps_without_junior if self.settings.team else 0
        shares = [row.get("actor/tandem_senior_token_frac") for row in rows[-limit:]]
        remedy = "never ends its turn; try SCHEDULE=word, or raise tandem.team.max_steps_without_junior."
        if self._expects_junior and shares == [1] * limit:
            raise TandemError(
                f"The junior has written nothing for {limit} steps, so this run has become plain GRPO. "
                f"The senior {remedy}"
            )
        if self._expects_senior and shares == [0] * limit:
            raise TandemError(
                f"The senior has written nothing for {limit} steps, and so learns nothing. The junior {remedy}"
            )
        handoffs = [row.get("tandem/handoffs_per_rollout") for row in rows[-limit:]]
        if (
            self._expects_junior
            and self._expects_senior
            and self.settings.tandem.environment
            and handoffs == [0] * limit
        ):
            raise TandemError(
                f"No rollout has had both authors for {limit} steps, so this run has become plain GRPO. The first "
                "writer ends every episode; try SCHEDULE=word, or raise tandem.team.max_steps_without_junior."
            )


def _is_of_the_learner(key: str) -> bool:
    return key.startswith(OF_THE_LEARNER) and key != "actor/tandem_senior_token_frac"


def _plain(value: Any) -> int | float:
    return int(value) if isinstance(value, numbers.Integral) else float(value)
