"""95% bootstrap intervals over problems, in which each benchmark is resampled by itself, and a test of paired
differences.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist
from typing import Any

import mpmath
import numpy as np

RESAMPLES, BATCH = 4000, 500
NUDGE = 1e-6
# Five problems all fall on one side by chance more than one time in twenty, so nothing holds of them at 95%.
FEWEST_PROBLEMS = 6
METHOD = (
    f"95% expanded percentile bootstrap over distinct problems, stratified by benchmark, {RESAMPLES} resamples, seed 0"
)
Statistic = Callable[[Any], Any]
Estimate = tuple[float, list[float] | None]  # a value and its interval, which too few problems cannot give
ProblemValue = tuple[Hashable, Any]  # what copies of one problem share, and its value or values


def _tail(problems: int) -> float:
    """Return the share of resamples to cut from each end of an interval.

    A plain percentile interval is too narrow for 30 problems. Hesterberg (2015) widens it to match the t interval.
    """
    z, freedom = NormalDist().inv_cdf(0.975), problems - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * (problems / freedom) ** 0.5)


def _as_is(means: Any) -> Any:
    return means


class _Strata:
    """The problems' values, with a stratum for each benchmark.

    All copies of a problem are drawn or swapped together.
    """

    def __init__(self, strata: Sequence[Sequence[ProblemValue]], statistic: Statistic, within: Statistic) -> None:
        homes = defaultdict(set)
        for number, stratum in enumerate(strata):
            for problem, _ in stratum:
                homes[problem].add(number)
        positions = {problem: position for position, problem in enumerate(homes)}
        self.pools: dict[frozenset[int], list[int]] = defaultdict(list)  # of problems that are in the same strata
        for problem, home in homes.items():
            self.pools[frozenset(home)].append(positions[problem])
        self.size = len(positions)
        self.problems = [np.array([positions[problem] for problem, _ in stratum]) for stratum in strata]
        self.values = [np.array([value for _, value in stratum], dtype=float) for stratum in strata]
        self._statistic, self._within = statistic, within

    def figure(self, means: Iterator[Any]) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._statistic(np.mean([self._within(mean.T) for mean in means], axis=0))

    def observed(self) -> float:
        return float(self.figure(values.mean(axis=0) for values in self.values))

    def variance(self) -> float:
        """Return the figure's variance over the choice of problems, by the delta method."""
        means, pull = [values.mean(axis=0) for values in self.values], np.zeros(self.size)
        for number, (rows, values) in enumerate(zip(self.problems, self.values, strict=True)):
            nudged = [np.broadcast_to(mean, (len(rows), *mean.shape)) for mean in means]
            nudged[number] = means[number] + NUDGE * (values - means[number])
            slopes = (self.figure(iter(nudged)) - self.observed()) / NUDGE
            np.add.at(pull, rows, slopes / np.sqrt(len(rows) * max(1, len(rows) - 1)))
        return float(pull @ pull)

    def resampled(self) -> Any:
        """Return the figure under each of the bootstrap's resamples."""

        def means(times_drawn: Any) -> Iterator[Any]:
            for rows, values in zip(self.problems, self.values, strict=True):
                weights = times_drawn[:, rows].astype(float)
                yield ((weights @ values).T / weights.sum(axis=1)).T

        return np.concatenate(
            [self.figure(means(batch)) for batch in _resamples(tuple(map(tuple, self.pools.values())))]
        )

    def swapped(self) -> Any:
        """Return the figure under each of the random swaps of the two halves of each problem's values."""
        changes = [np.roll(values, values.shape[1] // 2, axis=1) - values for values in self.values]
        parts = list(zip(self.problems, self.values, changes, strict=True))
        return np.concatenate(
            [
                self.figure(values.mean(axis=0) + swaps[:, rows] @ change / len(rows) for rows, values, change in parts)
                for swaps in _swaps(self.size)
            ]
        )


# A report asks for hundreds of intervals over the same problems, and drawing takes far longer than averaging.
@lru_cache(maxsize=8)
def _resamples(pools: tuple[tuple[int, ...], ...]) -> Any:
    """Return how often each problem is drawn in each resample, in batches. Each pool is resampled by itself."""
    draws = np.random.default_rng(0)
    times_drawn = np.zeros((RESAMPLES // BATCH, BATCH, sum(map(len, pools))), np.uint8)
    for batch in times_drawn:
        for pool in pools:
            batch[:, pool] = draws.multinomial(len(pool), np.full(len(pool), 1 / len(pool)), BATCH)
    return times_drawn


@lru_cache(maxsize=8)
def _swaps(problems: int) -> list[Any]:
    draws = np.random.default_rng(0)
    return [draws.integers(2, size=(BATCH, problems)).astype(np.uint8) for _ in range(RESAMPLES // BATCH)]


def estimate(
    strata: Sequence[Sequence[ProblemValue]], statistic: Statistic = _as_is, within: Statistic = _as_is
) -> Estimate:
    """Take each stratum's mean, apply `within`, average over the strata, and apply `statistic`.

    A row may hold several values, such as two arms' scores, which are then resampled together; the two functions get
    them on the first axis.
    """
    data = _Strata(strata, statistic, within)
    fewest = min(len(set(problems)) for problems in data.problems)
    if fewest < FEWEST_PROBLEMS or not np.isfinite(values := data.resampled()).all():
        return data.observed(), None
    # Rounded, so that the error of a sum cannot move an end off zero.
    return data.observed(), (np.quantile(values, [_tail(fewest), 1 - _tail(fewest)]).round(12) + 0.0).tolist()


def chance_of_difference(
    strata: Sequence[Sequence[ProblemValue]], statistic: Statistic, within: Statistic = _as_is
) -> float:
    """Return the p-value of a paired permutation test.

    The first half of each row belongs to one arm and the second half to the other, and the halves are swapped at
    random.
    """
    data = _Strata(strata, statistic, within)
    smaller = np.abs(data.swapped()) < abs(data.observed()) - 1e-12
    return float(1 - smaller.mean())


@dataclass(frozen=True)
class Seeds:
    """A figure's value under each of an arm's training seeds."""

    figures: list[float]
    noise: float = 0.0  # the part of their mean's variance that an interval over problems has already

    @classmethod
    def of(
        cls,
        seeds: Sequence[Sequence[Sequence[ProblemValue]]],
        mean: Sequence[Sequence[ProblemValue]],
        statistic: Statistic = _as_is,
        within: Statistic = _as_is,
    ) -> "Seeds":
        """Compute the values from each seed's strata, and from the strata of the mean over seeds.

        Averaging over seeds removes sampling noise but leaves each problem's difficulty, which gives the size of the
        noise.
        """
        each = [_Strata(strata, statistic, within) for strata in seeds]
        figures = [seed.observed() for seed in each]
        if len(each) < 2 or not np.isfinite(figures).all():
            return cls(figures)
        removed = np.mean([seed.variance() for seed in each]) - _Strata(mean, statistic, within).variance()
        return cls(figures, max(0.0, float(removed)) / (len(each) - 1))


def widened_for_seeds(over_problems: Estimate, *arms: Seeds) -> Estimate:
    """Widen an interval over problems for the variation between the seeds of one arm, or of two that are compared.

    Welch's t interval for the seeds is added in quadrature. A bootstrap over three seeds would be far too narrow.
    """
    value, interval = over_problems
    if interval is None or not all(np.isfinite(arm.figures).all() for arm in arms):
        return value, None
    parts = [(np.var(arm.figures, ddof=1) / n, n - 1) for arm in arms if (n := len(arm.figures)) > 1]
    variance = sum(part for part, _ in parts)
    if (beyond_noise := variance - sum(arm.noise for arm in arms)) < 1e-24:
        return over_problems
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    reach = _t_quantile(round(freedom, 1)) * beyond_noise**0.5
    return value, [value - math.hypot(value - interval[0], reach), value + math.hypot(interval[1] - value, reach)]


@cache
def _t_quantile(freedom: float) -> float:
    """Return the 97.5% quantile of Student's t. The series in `_tail` is too inexact below five degrees of freedom."""

    def excess(t: Any) -> Any:
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t**2), regularized=True) - 0.05

    return float(mpmath.findroot(excess, (1.9, 13), solver="ridder"))


def difference(means: Any) -> Any:
    return means[0] - means[1]


def ratio(means: Any) -> Any:
    return means[0] / means[1]
