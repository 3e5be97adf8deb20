"""After each step: its lines in the run folder, its line in the terminal, and any warning or stop that is due."""

import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from tandem_rlvr.core.episodes import Episode
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.responses import Tokenizer
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.training.progress import console, health
from tandem_rlvr.training.progress.metrics import dropping_metrics, sampling_metrics, step_metrics
from tandem_rlvr.training.progress.stall import Stall


class Recorder:
    def __init__(
        self, run: RunFolder, settings: Settings, recipe: Recipe, tokenizer: Tokenizer, say: Callable[[str], None]
    ) -> None:
        self.run, self.settings, self.recipe, self.tokenizer, self.say = run, settings, recipe, tokenizer, say
        self.grader_watch = health.GraderWatch(settings.tandem.max_grader_failure_share)
        self._stall = Stall(settings)
        team = settings.team
        self._expects_junior = bool(team and not (team.schedule.is_random and team.schedule.senior_probability == 1))

    def begin(self, first_step: int, last_step: int) -> None:
        self._first_step, self._last_step, self._started = first_step, last_step, time.monotonic()

    def require_grader_works(self, sampled: Sequence[Episode]) -> None:
        self.grader_watch.require_working([response for episode in sampled for response in episode.responses])

    def record_first_validation(self, metrics: dict[str, Any]) -> None:
        self.run.append_metrics({"step": 0, **metrics})
        self.say(console.validation_line(metrics))

    def record_step(
        self,
        step: int,
        metrics: dict[str, Any],
        trained: Sequence[Episode],
        sampled: Sequence[Episode],
        advantages: Mapping[int, float | list[float]],
    ) -> None:
        """Adds our figures to verl's `metrics`. Among the rollouts, the episodes that were trained on come first."""
        metrics |= step_metrics(trained, self.tokenizer.text) | sampling_metrics(sampled)
        if self.settings.algorithm.filter_groups.enable:
            metrics |= dropping_metrics(trained, sampled)
        with blaming(f"The metrics of the recipe {self.recipe.name} failed"):
            own = self.recipe.metrics([row for episode in sampled for row in episode.rows])
            metrics |= {f"{self.recipe.name}/{name}": _plain(value) for name, value in own.items()}
        dropped = [
            episode
            for episode in sampled
            if episode.responses and all(episode.responses is not each.responses for each in trained)
        ]
        records = (record for episode in (*trained, *dropped) for record in episode.records(advantages))
        write_jsonl(self.run.rollouts_file(step), records)
        self.run.append_metrics(
            {"step": step} | {key: _plain(value) for key, value in metrics.items() if not key.startswith("_")}
        )
        self._latest = {"step": step} | metrics

    def report_step(self, trained: Sequence[Episode]) -> None:
        step, rows = self._latest["step"], self.run.metrics()
        pace = (time.monotonic() - self._started) / (step - self._first_step + 1)
        self.say(
            console.step_lines(self._latest, self._last_step, pace * (self._last_step - step), self._expects_junior)
        )
        if warning := self._stall.after_step([group for episode in trained for group in episode.groups.values()]):
            self.say(warning)
        known = health.signs_of_collapse(rows[:-1])
        for metric, sign in health.signs_of_collapse(rows).items():
            if metric not in known:
                self.say(f"  warning: {sign}")
        self.require_junior_takes_part(rows)

    def require_junior_takes_part(self, rows: Sequence[Mapping[str, Any]]) -> None:
        shares = (row.get("actor/tandem_senior_token_frac") for row in reversed(rows))
        alone = len(list(takewhile(lambda share: share == 1, shares)))
        if self._expects_junior and self.settings.team and alone >= self.settings.team.max_steps_without_junior:
            raise TandemError(
                f"The junior has written nothing for {alone} steps, so this run has become plain GRPO. The senior "
                "never ends its turn; try SCHEDULE=word, or raise tandem.team.max_steps_without_junior."
            )


def _plain(value: Any) -> int | float:
    return int(value) if isinstance(value, numbers.Integral) else float(value)
