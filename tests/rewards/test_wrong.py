"""REWARD=wrong."""

import asyncio

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.rewards import wrong
from tandem_rlvr.rewards.reward import WRONG, Reward
from tandem_rlvr.tasks.verdict import Verdict
from tests.support.commands import write_lines
from tests.support.episodes import response
from tests.training.conftest import start

__all__ = ["start"]


def graded(reward, *answers, seed=0):
    """The gold is 1."""
    group = [response(each and rf"\boxed{{{each}}}", seed=seed + place) for place, each in enumerate(answers)]

    async def grade_all():
        for each in group:
            each.written_with = group
        for each, grade in zip(group, await asyncio.gather(*map(reward, group)), strict=True):
            each.grade = grade

    asyncio.run(grade_all())
    reward.wrong_labels.keep(group)
    return [each.grade for each in group]


def test_it_pays_the_commonest_wrong_answer_in_any_spelling_and_keeps_the_true_verdict():
    grades = graded(Reward.load(WRONG), "1", "1", "1", "7", r"\frac{1}{2}", "0.5", "")
    assert [each.reward for each in grades] == [0, 0, 0, 0, 1, 1, 0]
    assert [each.correct for each in grades] == [True] * 3 + [False] * 4


def test_a_label_is_fixed_by_the_first_group_that_has_a_wrong_answer():
    reward = Reward.load(WRONG)
    assert [each.reward for each in graded(reward, "1", "")] == [0, 0] and not reward.wrong_labels.labels
    assert [each.reward for each in graded(reward, "1", "5", seed=10)] == [0, 1]
    assert [each.reward for each in graded(reward, "6", "6", "5", seed=20)] == [0, 0, 1]


def test_it_is_refused_for_problems_that_have_no_answer_to_get_wrong(start, tmp_path):
    rows = [{"prompt": f"Say {n}.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]} for n in range(9)]
    with pytest.raises(TandemError, match="REWARD=wrong takes only math problems"):
        start(REWARD="wrong", TRAIN_FILES=write_lines(tmp_path / "own.jsonl", rows))


def test_a_timeout_against_the_label_counts_as_the_graders_failure(monkeypatch):
    reward = Reward.load(WRONG)
    graded(reward, "1", "5")
    monkeypatch.setattr(wrong, "grade", lambda text, label: Verdict(False, "timeout"))
    (found,) = graded(reward, "5", seed=10)
    assert (found.reward, found.status, found.failed) == (0, "timeout", True)
