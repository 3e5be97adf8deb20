"""95% intervals by bootstrap over problems, each benchmark resampled by itself."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

RESAMPLES, BATCH = 4000, 500
METHOD = f"95% expanded percentile bootstrap over problems, stratified by benchmark, {RESAMPLES} resamples, seed 0"
Statistic = Callable[[Any], Any]
Estimate = tuple[float, list[float] | None]  # a value and its interval, which one problem cannot give


def _tail(problems: int) -> float:
    """A plain percentile interval is too narrow for 30 problems. Hesterberg (2015) widens it to the t interval's."""
    z, freedom = NormalDist().inv_cdf(0.975), problems - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * (problems / freedom) ** 0.5)


def _as_is(means: Any) -> Any:
    return means


def estimate(strata: Sequence[Any], statistic: Statistic = _as_is, within: Statistic = _as_is) -> Estimate:
    """Take each stratum's mean, apply `within`, average over the strata, and apply `statistic`.

    A stratum has a row for each problem. A row may hold several values, such as two arms' scores, which are then
    resampled together; the two functions get them on the first axis.
    """
    arrays = [np.asarray(stratum, dtype=float) for stratum in strata]
    draws = np.random.default_rng(0)

    def resampled_means(rows: Any) -> Any:
        picks = (draws.integers(len(rows), size=(BATCH, len(rows))) for _ in range(RESAMPLES // BATCH))
        return np.concatenate([rows[pick].mean(axis=1) for pick in picks]).T

    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(np.mean([within(rows.mean(axis=0)) for rows in arrays], axis=0)))
        values = statistic(np.mean([within(resampled_means(rows)) for rows in arrays], axis=0))
    fewest = min(map(len, arrays))
    if fewest < 2 or not np.isfinite(values).all():
        return value, None
    return value, np.quantile(values, [_tail(fewest), 1 - _tail(fewest)]).tolist()


def difference(means: Any) -> Any:
    return means[0] - means[1]


def ratio(means: Any) -> Any:
    return means[0] / means[1]
