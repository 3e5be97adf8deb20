import pytest

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.training.progress.metrics import Graded
from tandem_rlvr.training.progress.stall import Stall


def graded(text, ending="stop", reward=0.0, **details):
    return Graded(Problem("s", 0, [], "1"), Rollout([], 0, finish_reason=ending), text, reward, details)


@pytest.mark.parametrize(
    ("usual", "cause", "advice"),
    [
        (graded("so", "length", acc=0), "75% truncated", "Raise MAX_RESPONSE from 96"),
        (graded("1", acc=0), "75% no box", "EXAMPLES=2"),
        (graded(r"\boxed{2}", "length", acc=0), "100% wrong", "easier problems"),
        (graded(r"\boxed{1}", reward=1, acc=1), "75% right", "harder problems"),
        (graded(r"\boxed{2}", acc=0, grader_timeout=1), "75% failed in the grader", "tandem grade"),
        (graded("1", reward=0.5), "75% scored alike by the reward", "Check the reward"),
        (graded(r"\boxed{2}", reward=1, acc=0), "75% scored alike by the reward", "Check the reward"),
    ],
)
def test_the_third_step_without_a_mixed_group_says_why(dry_run, usual, cause, advice):
    stall, groups = Stall(dry_run("tandem_grpo", PROFILE="cpu")), [[usual] * 3, [graded(r"\boxed{2}", acc=0)]]
    first, second, third = (stall.after_step(groups) for _ in range(3))
    assert (first, second) == (None, None)
    assert f"Of 12 rollouts: {cause}" in third and advice in third


def test_it_repeats_now_and_then_and_a_mixed_group_resets_it(dry_run):
    stall, equal = Stall(dry_run("tandem_grpo", PROFILE="cpu")), [graded("a"), graded("b")]
    steps = [[equal]] * 2 + [[equal, [graded("a"), graded("b", reward=1)]]] + [[equal]] * 14
    assert [number for number, groups in enumerate(steps, 1) if stall.after_step(groups)] == [6, 16]
