import pytest

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.training.progress.metrics import Graded, answer_author, step_metrics, validation_metrics


def graded(pieces=("x",), mask=(1,), reward=0.0, source="a", **details):
    """A token's id is its place in `pieces`."""
    rollout = Rollout([0], 0, list(range(len(pieces))), list(mask), context_tokens=1)
    return Graded(Problem(source, 0, [], "1"), rollout, "".join(pieces), reward, {"answer_present": 1} | details)


@pytest.mark.parametrize(
    ("mask", "author"), [([0, 1, 1, 0], "senior"), ([1, 0, 0, 1], "junior"), ([1, 1, 0, 0], "both")]
)
def test_the_answer_belongs_to_who_wrote_inside_the_box(mask, author):
    pieces = ["so \\boxed{", "4", "2", "}."]
    assert answer_author(graded(pieces, mask), lambda ids: "".join(pieces[i] for i in ids)) == author


def test_a_steps_share_is_pooled_over_tokens():
    groups = [[graded("abc", [1, 0, 0], 1.0), graded()], [graded(grader_timeout=1.0), graded()]]
    metrics = step_metrics(groups, str)
    assert metrics["actor/tandem_senior_token_frac"] == 4 / 6
    assert (metrics["tandem/mixed_group_frac"], metrics["tandem/handoffs_per_rollout"]) == (0.5, 0.25)
    assert (metrics["tandem/answer_by_nobody_frac"], metrics["tandem/grader_timeouts"]) == (1, 1)


def test_validation_is_true_pass_at_4_averaged_over_sources():
    def group(source, right):
        return [graded(reward=float(sample < right), source=source) for sample in range(4)]

    metrics = validation_metrics([group("a", 1), group("b", 0), group("b", 0), group("b", 4)])
    assert metrics["val-core/a/acc/pass@4"] == 1  # verl's best@4 gives 0.68
    assert metrics["val-core/macro_avg/acc/pass@4"] == pytest.approx((1 + 1 / 3) / 2)
