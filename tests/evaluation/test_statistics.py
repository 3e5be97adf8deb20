import numpy as np
import pytest

from tandem_rlvr.evaluation import statistics


def coverage(trial, truth, trials=400):
    draws = np.random.default_rng(1)
    return np.mean([low <= truth <= high for _, (low, high) in (trial(draws) for _ in range(trials))])


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 1000)


def scores(draws, difficulty):
    return draws.binomial(8, difficulty) / 8


def test_a_30_problem_interval_covers_the_truth_95_percent_of_the_time():
    covered = coverage(lambda draws: statistics.estimate([scores(draws, draws.beta(0.6, 0.9, 30))]), 0.4)
    assert covered == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("statistic", "truth"), [(statistics.difference, -0.05), (statistics.ratio, 0.9)])
def test_paired_macro_intervals_cover_the_truth_too(statistic, truth):
    def trial(draws):
        difficulties = draws.beta(1, 3, 30), draws.beta(3, 1, 90)
        return statistics.estimate([np.c_[scores(draws, 0.9 * p), scores(draws, p)] for p in difficulties], statistic)

    assert coverage(trial, truth) == pytest.approx(0.95, abs=0.025)


def test_one_problem_or_a_zero_denominator_gives_no_interval():
    assert statistics.estimate([[0.5]]) == (0.5, None)
    assert statistics.estimate([[(1, 0), (0, 1)]], statistics.ratio) == (1, None)
