from dataclasses import replace
from types import SimpleNamespace

import pytest

from tandem_rlvr import Evaluation, Grade, Row
from tandem_rlvr.recipes import stv
from tandem_rlvr.training.progress.metrics import answer_author, step_metrics, validation_metrics
from tests.support.episodes import PROBLEM, episode, response, row


@pytest.mark.parametrize(
    ("mask", "author"), [([0, 1, 1, 0], "senior"), ([1, 0, 0, 1], "junior"), ([1, 1, 0, 0], "both")]
)
def test_the_answer_belongs_to_who_wrote_inside_the_box(mask, author):
    pieces = ["so \\boxed{", "4", "2", "}."]
    tokenizer = SimpleNamespace(text=lambda ids: "".join(pieces[i] for i in ids))
    assert answer_author(response("".join(pieces), mask, tokenizer=tokenizer)) == author


def test_a_steps_share_is_pooled_over_tokens():
    late = Grade(0.0, False, "timeout", {"brief": 0.5, "why": "text"}, failed=True)
    groups = [episode(row(1.0, [1, 0, 0]), row()), episode(Row(response(grade=late), 0.0), row())]
    metrics = step_metrics(groups)
    assert metrics["actor/tandem_senior_token_frac"] == 4 / 6
    assert (metrics["tandem/mixed_group_frac"], metrics["tandem/handoffs_per_rollout"]) == (0.5, 0.25)
    assert (metrics["tandem/answer_by_nobody_frac"], metrics["tandem/grader_timeouts"]) == (1, 1)
    assert {key: metrics[key] for key in metrics if "parts" in key} == {
        "reward_parts/brief": 0.5,
        "reward_parts/correct": 0,
    }


def test_validation_is_true_pass_at_4_averaged_over_sources():
    def group(source, right):
        return [
            response(grade=Grade(0.5, sample < right), problem=replace(PROBLEM, source=source)) for sample in range(4)
        ]

    metrics = validation_metrics([group("a", 1), group("b", 0), group("b", 0), group("b", 4)])
    assert metrics["val-core/a/acc/pass@4"] == 1  # verl's best@4 gives 0.68
    assert metrics["val-core/macro_avg/acc/pass@4"] == pytest.approx((1 + 1 / 3) / 2)


def test_a_verifier_that_always_rejects_scores_a_half():
    def judged(truth):
        problem = replace(PROBLEM, task="verdict", answer=truth)
        return [replace(response("VERDICT: INCORRECT"), problem=problem, grade=Grade(0.0, truth == "INCORRECT"))]

    groups = [judged(truth) for truth in ["CORRECT", *["INCORRECT"] * 4]]
    balanced = Evaluation("verdicts", score=stv.balanced_accuracy)
    assert validation_metrics(groups, evaluation=balanced)["val-core/macro_avg/acc/pass@1"] == 0.5


def test_validation_tells_a_collapsed_model_from_a_varied_one_of_equal_accuracy():
    def group(*answers):
        return [response(rf"\boxed{{{each}}}", grade=Grade(0.0, each == 1)) for each in answers]

    varied = validation_metrics([group(1, 1, 2, 3), group(1, 1, 4, 5)])
    collapsed = validation_metrics([group(1, 1, 1, 1), group(2, 2, 2, 2)])
    keys = "val-core/macro_avg/acc/pass@1", "val-aux/pass_at_k_gain", "val-aux/distinct_answers"
    assert [[each[key] for key in keys] for each in (varied, collapsed)] == [[0.5, 0.5, 3], [0.5, 0, 1]]
