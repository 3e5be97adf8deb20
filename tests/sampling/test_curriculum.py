"""The curriculum's draws, and what it counts as a pass."""

import json
from collections import Counter
from dataclasses import replace

import pytest
import torch

from tandem_rlvr import Grade, Row, TandemError
from tandem_rlvr.sampling.curriculum import LEAST_WEIGHT, Curriculum, weight_of
from tests.support.episodes import PROBLEM, episode, response

PROBLEMS = [replace(PROBLEM, index=index) for index in range(30)]


def played(passes, **more):
    return episode(*(Row(response(grade=Grade(float(n < passes), n < passes), **more), 0.0) for n in range(8)))


def taught(curriculum, steps):
    """A third of the problems are never solved, a third half of the time, and a third always."""
    drawn = []
    for _ in range(steps):
        drawn.append(some := curriculum.draw(4))
        curriculum.observe(some, [played(each.index % 3 * 4) for each in some])
    return [[each.index for each in some] for some in drawn]


def test_a_weight_is_the_posteriors_density_at_a_half():
    for passes, failures in ((0, 0), (4, 4), (2.5, 9), (0, 8)):
        posterior = torch.distributions.Beta(1.0 + passes, 1.0 + failures)
        assert weight_of(passes, failures) == pytest.approx(
            posterior.log_prob(torch.tensor(0.5)).exp().item(), rel=1e-4
        )
    assert weight_of(0, 500) == LEAST_WEIGHT


def test_the_draws_move_to_the_problems_that_are_solved_half_of_the_time_and_lose_none():
    drawn = taught(Curriculum(PROBLEMS, 0, False), 600)
    kinds = Counter(index % 3 for some in drawn[100:] for index in some)
    assert kinds[1] > 0.95 * kinds.total() and kinds[0] and kinds[2]
    assert all(len(set(some)) == 4 for some in drawn)


def test_a_restored_curriculum_draws_what_the_first_would_have_and_another_seed_does_not():
    first, second = (Curriculum(PROBLEMS, 0, False) for _ in range(2))
    start = taught(first, 7)
    second.restore(json.loads(json.dumps(first.state())))
    assert taught(first, 9) == taught(second, 9)
    assert taught(Curriculum(PROBLEMS, 1, False), 7) != start


@pytest.mark.parametrize(
    ("hides_answers", "grades", "passes"),
    [
        (False, {"grade": Grade(1.0, False)}, 1),  # a random reward
        (False, {"grade": Grade(1.4, False, shaped=True)}, 0),
        (False, {"grade": Grade(0.25, False)}, 0.25),
        (True, {"grade": Grade(1.0, True), "agreement": Grade(0.0, False)}, 0),
    ],
)
def test_a_pass_goes_by_what_training_rewards(hides_answers, grades, passes):
    curriculum = Curriculum(PROBLEMS, 0, hides_answers)
    first = response(**grades)
    curriculum.observe([PROBLEM], [episode(Row(first, 0.0), Row(response(parent=first, **grades), 0.0))])
    assert curriculum.state()["counts"] == {PROBLEM.id: (passes, 1 - passes)}


def test_a_label_free_run_without_votes_is_stopped_and_never_goes_by_the_true_answers():
    with pytest.raises(TandemError, match="has graded none"):
        Curriculum(PROBLEMS, 0, True).observe([PROBLEM], [played(4)])
