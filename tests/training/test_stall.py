from dataclasses import replace

import pytest

from tandem_rlvr import Grade, Row
from tandem_rlvr.training.progress.stall import Stall
from tests.support.episodes import PROBLEM, response


def graded(status, ending="stop", reward=0.0, correct=False, task="math"):
    grade = Grade(reward, correct, status, failed=status == "timeout")
    return Row(response(grade=grade, finish_reason=ending, problem=replace(PROBLEM, task=task)), reward)


@pytest.mark.parametrize(
    ("usual", "cause", "advice"),
    [
        (graded("no_answer", "length"), "75% truncated", "Raise MAX_RESPONSE from 96"),
        (graded("no_answer"), "75% no box", "EXAMPLES=2"),
        (graded("no_answer", task="verdict"), "75% no answer in the form asked for", "See in rollouts/"),
        (graded("graded", "length"), "100% wrong", "easier problems"),
        (graded("graded", reward=1, correct=True), "75% right", "harder problems"),
        (graded("timeout"), "75% failed in the grader", "tandem grade"),
        (graded("no_answer", reward=0.5), "75% scored alike by the reward", "Check the reward"),
        (graded("graded", reward=1), "75% scored alike by the reward", "Check the reward"),
    ],
)
def test_the_third_step_without_a_mixed_group_says_why(resolved, usual, cause, advice):
    stall, groups = Stall(resolved()), [[usual] * 3, [graded("graded")]]
    first, second, third = (stall.after_step(groups) for _ in range(3))
    assert (first, second) == (None, None)
    assert f"Of 12 rollouts: {cause}" in third and advice in third


def test_it_repeats_now_and_then_and_a_mixed_group_resets_it(resolved):
    stall, equal = Stall(resolved()), [graded("graded"), graded("graded")]
    steps = [[equal]] * 2 + [[equal, [graded("graded"), graded("graded", reward=1)]]] + [[equal]] * 14
    assert [number for number, groups in enumerate(steps, 1) if stall.after_step(groups)] == [6, 16]
