"""Results whose figures are ratios of counts, and how the base reads such a result without knowing its evaluation."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.evaluation.scores import MACRO, problem_key, strata
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.runs.results import Header

Entry = Mapping[str, Any]  # of a result's `gens`, which has one for each problem


def ratios(means: Any) -> Any:
    """Divide each part by its whole. The values come in pairs, of a part and then its whole."""
    return means[0::2] / means[1::2]


@dataclass(frozen=True)
class Figure:
    """One figure of a result, as a function of sums of its counts."""

    title: str
    counts: Sequence[Sequence[str]]  # The counts of each list are summed, and the sums are given to `within`.
    within: statistics.Statistic = ratios
    is_headline: bool = False
    lower_is_better: bool | None = False  # None if neither direction is better
    by_round: tuple[str, int] | None = None  # the curve that the figure is a point of, and its round
    by_fraction: tuple[str, float] | None = None  # the same for a curve over the share of a text that is kept
    unit: str = "%"
    is_signed: bool = False  # whether it can be below zero


@dataclass(frozen=True)
class Counts:
    """What happened in the samples of one problem, counted by name. `samples` is their number."""

    problem: str
    benchmark: str
    counts: Counter[str]

    @classmethod
    def of(cls, gen: Entry, events: Iterable[tuple[str, float]]) -> "Counts":
        counts: Any = Counter()
        for name, amount in events:
            counts[name] += amount
        return cls(problem_key(gen), gen["benchmark"], counts)

    def sums(self, counts: Sequence[Sequence[str]]) -> tuple[float, ...]:
        return tuple(sum(self.counts[name] for name in names) for names in counts)


def estimates(problems: Sequence[Counts], figures: Mapping[Any, Figure]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return the figures' values, and their intervals. An undefined figure is None.

    Each has the mean over benchmarks at its top, and each benchmark's own under `by_benchmark`.
    """
    values: dict[str, dict[Any, Any]] = {}
    intervals: dict[str, dict[Any, Any]] = {}
    for name, groups in strata((each.benchmark for each in problems), problems).items():
        values[name], intervals[name] = {}, {}
        for key, figure in figures.items():
            rows = [[(each.problem, each.sums(figure.counts)) for each in group] for group in groups]
            value, interval = statistics.estimate(rows, lambda means: means[0], figure.within)
            values[name][key], intervals[name][key] = (value, interval) if math.isfinite(value) else (None, None)
    return values.pop(MACRO) | {"by_benchmark": values}, intervals.pop(MACRO) | {"by_benchmark": intervals}


class ResultReader:
    """What the terminal, the report, `read_result` and `regrade` ask about a result whose figures are counts."""

    has_answers = False  # whether its samples have answers that can be graded again
    # Whether only some problems have a figure. The others are then left out, and the benchmarks' problems are pooled,
    # because a benchmark may have few such problems or none.
    scores_some_problems = False
    paired_settings: Sequence[str] = ()  # Two results can be compared only if they agree in these.

    def counts(self, header: Header, gen: Entry) -> Counts:
        raise NotImplementedError

    def figures(self, header: Header) -> Iterable[Figure]:
        """Return the figures that a report compares."""
        raise NotImplementedError

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        """Yield the rows that this problem has in the data frame of `read_result`."""
        raise NotImplementedError

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        """Yield each sample as the report's page shows it."""
        raise NotImplementedError

    def print(self, header: Header) -> None:
        raise NotImplementedError

    def warnings(self, header: Header) -> Iterator[str]:
        raise NotImplementedError

    def facts(self, header: Header, name: str, problems: Sequence[Counts]) -> dict[str, list[str]]:
        """Return lines for the report's overview, by their heading. `name` is that of the result's folder."""
        return {}

    def conditions(self, header: Header, run: RunFolder | None) -> Hashable:
        """Return what the results of several seeds must share to count as one arm."""
        return None

    def right_in_solo(self, gen: Entry) -> int | None:
        """Return how many of solo's samples this result takes to be right, if it rests on solo's verdicts."""
        return None

    def regraded(self, path: Path, header: Header, reward: Reward) -> Iterable[dict[str, Any]]:
        """Grade the samples again, update the figures in `header`, and return the new `gens`. See `has_answers`."""
        raise NotImplementedError

    def follow_solo(self, path: Path, solo_file: Path) -> bool:
        """Bring the result in line with a solo result that was graded again. Return whether it has changed."""
        return False
