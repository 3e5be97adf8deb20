import random
from statistics import fmean

import numpy as np
import pytest

from tandem_rlvr.core import statistics
from tandem_rlvr.evaluation import legibility
from tandem_rlvr.evaluation import scores as scoring
from tandem_rlvr.runs.results import read_entries
from tests.support.results import make_result


def coverage(trial, truth, trials=400):
    draws = np.random.default_rng(1)
    return np.mean([low <= truth <= high for _, (low, high) in (trial(draws) for _ in range(trials))])


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 1000)


def rows(values, name=""):
    return [((name, number), value) for number, value in enumerate(values)]


def scores(draws, difficulty):
    return draws.binomial(8, difficulty) / 8


def test_a_30_problem_interval_covers_the_truth_95_percent_of_the_time():
    covered = coverage(lambda draws: statistics.estimate([rows(scores(draws, draws.beta(0.6, 0.9, 30)))]), 0.4)
    assert covered == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("statistic", "truth"), [(statistics.difference, -0.05), (statistics.ratio, 0.9)])
def test_paired_macro_intervals_cover_the_truth_too(statistic, truth):
    def trial(draws):
        difficulties = draws.beta(1, 3, 30), draws.beta(3, 1, 90)
        strata = [rows(np.c_[scores(draws, 0.9 * p), scores(draws, p)], len(p)) for p in difficulties]
        return statistics.estimate(strata, statistic)

    assert coverage(trial, truth) == pytest.approx(0.95, abs=0.025)


def test_a_few_problems_or_a_zero_denominator_give_no_interval():
    assert statistics.estimate([rows([0, 1, 1, 1, 1])]) == (0.8, None)
    assert statistics.estimate([rows([(1, 0)] * 6 + [(0, 6)])], statistics.ratio) == (1, None)


def test_copies_of_a_problem_do_not_narrow_an_interval():
    once = rows(np.random.default_rng(0).random(30))
    value, interval = statistics.estimate([once])
    for copied in ([once * 4], [once, once]):
        assert statistics.estimate(copied) == (pytest.approx(value), pytest.approx(interval))


def test_the_chance_of_a_difference_is_the_sign_tests_where_all_differences_are_alike():
    strata = [rows([(1, 0)] * 7 + [(0, 1)] + [(1, 1)] * 20)]
    assert statistics.chance_of_difference(strata, statistics.difference) == pytest.approx(18 / 256, abs=0.02)


def plain_interval(groups, figure):
    """A bootstrap in plain loops. At 100 problems, the widening is within the tolerance."""
    draws = random.Random(1)
    values = sorted(figure([draws.choices(group, k=len(group)) for group in groups]) for _ in range(2000))
    return pytest.approx([values[50], values[-50]], abs=(values[-50] - values[50]) / 10)


def test_legibilitys_means_equal_a_plain_calculation():
    draws = random.Random(0)
    # Benchmarks differ in size and level, and problems in their number of texts.
    groups = [
        [[level + draws.random() + draws.random() for _ in range(draws.randint(1, 4))] for _ in range(size)]
        for level, size in ((1, 100), (3, 200))
    ]
    problems = [(name, texts) for name, group in zip("ab", groups, strict=True) for texts in group]
    entries = [
        {"idx": idx, "set": name, "benchmark": name, "ce": ce, "n_tokens": draws.randint(1, 99)}
        for idx, (name, texts) in enumerate(problems)
        for ce in texts
    ]

    def macro(groups):
        return fmean(fmean(ce for texts in group for ce in texts) for group in groups)

    summary = legibility.summary(entries, list(range(len(problems))))
    assert summary["macro_ce"] == pytest.approx(macro(groups))
    assert summary["mean_ce"] == pytest.approx(fmean(entry["ce"] for entry in entries))
    assert summary["intervals"]["macro_ce"] == plain_interval(groups, macro)


def test_handoff_as_a_share_of_solo_equals_a_plain_calculation(tmp_path):
    draws = random.Random(0)
    groups = [
        [(alone - (draws.random() < 0.4), alone) for alone in draws.choices(levels, k=size)]
        for levels, size in (([1, 2], 100), ([1, 4], 200))
    ]
    tallies = []
    for side, phase in enumerate(("handoff", "solo")):
        correct = {
            name: [[n < pair[side] for n in range(4)] for pair in group]
            for name, group in zip("ab", groups, strict=True)
        }
        gens = read_entries(make_result(tmp_path / f"{phase}.json", phase, correct), "gens")
        tallies.append([scoring.Tally.of(gen) for gen in gens])

    def share(groups):
        team, alone = (fmean(fmean(pair[side] for pair in group) for group in groups) for side in (0, 1))
        return team / alone

    found = scoring.share_of_solo(*tallies)["macro"]["pass@1"]
    assert found == {"value": pytest.approx(share(groups)), "interval": plain_interval(groups, share)}


def seeds_trial(seeds, problems, seed_spread, pooled=True):
    """Two arms on the same problems. A seed shifts its model's skill on all of them. The arms' true gap is 0."""

    def trial(draws):
        difficulty = draws.normal(0, 1.5, problems)
        knacks = draws.normal(0, 0.5, (2, 1, problems))  # of an arm, on a problem
        skill = difficulty + knacks + draws.normal(0, seed_spread, (2, seeds, 1))
        arms = draws.binomial(4, 1 / (1 + np.exp(-skill))) / 4
        over_problems = statistics.estimate([rows(arms.mean(axis=1).T)], statistics.difference)
        spreads = (statistics.Seeds.of([[rows(seed)] for seed in arm], [rows(arm.mean(axis=0))]) for arm in arms)
        return statistics.widened_for_seeds(over_problems, *spreads) if pooled else over_problems

    return trial


@pytest.mark.parametrize(("seeds", "problems", "spread"), [(3, 30, 0.5), (3, 128, 0.5), (5, 128, 0.5), (3, 30, 0)])
def test_a_pooled_interval_covers_seeds_and_problems(seeds, problems, spread):
    assert coverage(seeds_trial(seeds, problems, spread), 0, trials=1000) == pytest.approx(0.955, abs=0.025)


def test_an_interval_over_problems_alone_would_not():
    assert coverage(seeds_trial(3, 128, 0.5, pooled=False), 0) < 0.6


def test_the_part_for_seeds_is_students_t():
    assert statistics.widened_for_seeds((2, [2, 2]), statistics.Seeds([1, 2, 3]))[1] == pytest.approx(
        [2 - 2.4841, 2 + 2.4841], abs=1e-4
    )
    assert statistics.widened_for_seeds((2, [1, 3]), statistics.Seeds([2])) == (2, [1, 3])
