"""The curriculum, which draws most often the problems that the model solves about half of the time.

Only a group with both right and wrong responses gives a gradient, and such a group is likeliest at a pass rate of 1/2.

    counts    each problem has running counts of passes s and failures f. A visit halves them, and adds its own
    weight    the density of Beta(1 + s, 1 + f) at 1/2, which is 1 for a problem that has not been seen
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.sampling.episodes import Episode

MEMORY = 0.5  # the share of its counts that a problem keeps at each visit, as the model has changed since
LEAST_WEIGHT = 0.02  # so that a problem which was too hard, or too easy, is tried again now and then


def weight_of(passes: float, failures: float) -> float:
    trials = passes + failures
    log_density = math.lgamma(trials + 2) - math.lgamma(passes + 1) - math.lgamma(failures + 1) - trials * math.log(2)
    return max(LEAST_WEIGHT, math.exp(log_density))


class Curriculum:
    def __init__(self, problems: Sequence[Problem], seed: int, hides_answers: bool) -> None:
        self._problems, self._seed, self._hides_answers = problems, seed, hides_answers
        self._positions = {problem.id: position for position, problem in enumerate(problems)}
        self._weights = np.ones(len(problems))
        self._counts: dict[str, tuple[float, float]] = {}  # passes and failures, by problem id
        self._draws = 0

    def draw(self, count: int) -> list[Problem]:
        """Return so many different problems, or all of them if there are fewer."""
        generator = np.random.default_rng(derive_seed("curriculum", self._seed, self._draws))
        self._draws += 1
        size, chances = len(self._problems), self._weights / self._weights.sum()
        return [self._problems[at] for at in generator.choice(size, min(count, size), replace=False, p=chances)]

    def observe(self, problems: Sequence[Problem], episodes: Sequence[Episode]) -> None:
        """Count the passes and failures of each problem's episode."""
        scores = list(map(self._scores, episodes))
        if any(episode.rows for episode in episodes) and not any(scores):
            raise TandemError(
                "CURRICULUM goes by the grades of a recipe's first responses, and this recipe has graded none of them. "
                "It must call cast.grade or Vote.agreements."
            )
        for problem, own in zip(problems, scores, strict=True):
            if own:
                passes, failures = self._counts.get(problem.id, (0, 0))
                self._set(problem.id, MEMORY * passes + sum(own), MEMORY * failures + len(own) - sum(own))

    def _scores(self, episode: Episode) -> list[float]:
        """Return how far each first response passed, from 0 to 1.

        That goes by what training rewards, so the true answers reach neither a control nor a label-free run this way.
        """
        firsts = [row.response for row in episode.rows if not row.response.parent]
        grades = [each.agreement if self._hides_answers else each.judged for each in firsts]
        return [float(each.correct) if each.shaped else min(1.0, max(0.0, each.reward)) for each in grades if each]

    def _set(self, problem_id: str, passes: float, failures: float) -> None:
        self._counts[problem_id] = passes, failures
        self._weights[self._positions[problem_id]] = weight_of(passes, failures)

    def state(self) -> dict[str, Any]:
        return {"draws": self._draws, "counts": self._counts}

    def restore(self, state: dict[str, Any]) -> None:
        self._draws = state["draws"]
        for problem_id, counts in state["counts"].items():
            self._set(problem_id, *counts)
