"""95% intervals by bootstrap over problems, each benchmark resampled by itself, and a test of paired differences."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import NormalDist
from typing import Any

import mpmath
import numpy as np

RESAMPLES, BATCH = 4000, 500
# Five problems all fall on one side by chance more than one time in twenty, so nothing holds of them at 95%.
FEWEST_PROBLEMS = 6
METHOD = (
    f"95% expanded percentile bootstrap over distinct problems, stratified by benchmark, {RESAMPLES} resamples, seed 0"
)
Statistic = Callable[[Any], Any]
Estimate = tuple[float, list[float] | None]  # a value and its interval, which too few problems cannot give
Row = tuple[Hashable, Any]  # what copies of one problem share, and its value or values


def _tail(problems: int) -> float:
    """A plain percentile interval is too narrow for 30 problems. Hesterberg (2015) widens it to the t interval's."""
    z, freedom = NormalDist().inv_cdf(0.975), problems - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * (problems / freedom) ** 0.5)


def _as_is(means: Any) -> Any:
    return means


class _Strata:
    """Rows in strata. All copies of a problem, in whichever stratum, are drawn or swapped together."""

    def __init__(self, strata: Sequence[Sequence[Row]], statistic: Statistic, within: Statistic) -> None:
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

    def resampled(self, draws: Any) -> Any:
        weights = np.zeros((BATCH, self.size))
        for pool in self.pools.values():
            weights[:, pool] = draws.multinomial(len(pool), np.full(len(pool), 1 / len(pool)), BATCH)
        shares = (weights[:, rows] / weights[:, rows].sum(axis=1, keepdims=True) for rows in self.problems)
        return self.figure(share @ values for share, values in zip(shares, self.values, strict=True))

    def swapped(self, draws: Any) -> Any:
        swaps = draws.integers(2, size=(BATCH, self.size))
        return self.figure(
            values.mean(axis=0) + swaps[:, rows] @ (np.roll(values, values.shape[1] // 2, axis=1) - values) / len(rows)
            for rows, values in zip(self.problems, self.values, strict=True)
        )


def _many(batch: Callable[[Any], Any]) -> Any:
    draws = np.random.default_rng(0)
    return np.concatenate([batch(draws) for _ in range(RESAMPLES // BATCH)])


def estimate(strata: Sequence[Sequence[Row]], statistic: Statistic = _as_is, within: Statistic = _as_is) -> Estimate:
    """Take each stratum's mean, apply `within`, average over the strata, and apply `statistic`.

    A row may hold several values, such as two arms' scores, which are then resampled together; the two functions get
    them on the first axis.
    """
    data = _Strata(strata, statistic, within)
    fewest = min(len(set(problems)) for problems in data.problems)
    if fewest < FEWEST_PROBLEMS or not np.isfinite(values := _many(data.resampled)).all():
        return data.observed(), None
    # Rounded, so that the error of a sum cannot move an end off zero.
    return data.observed(), (np.quantile(values, [_tail(fewest), 1 - _tail(fewest)]).round(12) + 0.0).tolist()


def observed(strata: Sequence[Sequence[Row]], statistic: Statistic, within: Statistic) -> float:
    """The value of `estimate`, without its interval."""
    return _Strata(strata, statistic, within).observed()


def chance_of_difference(strata: Sequence[Sequence[Row]], statistic: Statistic, within: Statistic = _as_is) -> float:
    """How often a difference as large arises when the two arms, a half of each row each, trade places at random."""
    data = _Strata(strata, statistic, within)
    smaller = np.abs(_many(data.swapped)) < abs(data.observed()) - 1e-12
    return float(1 - smaller.mean())


def widened_for_seeds(over_problems: Estimate, *arms: Sequence[float]) -> Estimate:
    """Adds, in quadrature, Welch's t interval for the seeds. `arms` has the figure of each seed of one arm, or of two.

    A bootstrap over three seeds would be far too narrow. The noise of sampling is in both parts, so this errs wide.
    """
    value, interval = over_problems
    parts = [(np.var(seeds, ddof=1) / len(seeds), len(seeds) - 1) for seeds in arms if len(seeds) > 1]
    variance = sum(part for part, _ in parts)
    if interval is None or not np.isfinite(variance):
        return value, None
    if variance < 1e-24:
        return over_problems
    reach = _t_quantile(variance**2 / sum(part**2 / freedom for part, freedom in parts)) * variance**0.5
    return value, [value - math.hypot(value - interval[0], reach), value + math.hypot(interval[1] - value, reach)]


def _t_quantile(freedom: float) -> float:
    """At 97.5%. The series in `_tail` is far out below five degrees of freedom."""

    def excess(t: Any) -> Any:
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t**2), regularized=True) - 0.05

    return float(mpmath.findroot(excess, (1.9, 13), solver="ridder"))


def difference(means: Any) -> Any:
    return means[0] - means[1]


def ratio(means: Any) -> Any:
    return means[0] / means[1]
