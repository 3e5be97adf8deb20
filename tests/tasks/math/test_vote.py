import asyncio

import pytest

from tandem_rlvr import Vote
from tandem_rlvr.recipes.coverrl.dialogue import OneChat
from tandem_rlvr.recipes.refining.reviews import Review
from tandem_rlvr.recipes.stv.dialogue import Feedback
from tandem_rlvr.tasks.math import vote as voting
from tandem_rlvr.tasks.math.task import MATH_INSTRUCTION
from tandem_rlvr.tasks.verdict import Verdict
from tests.support.episodes import PROBLEM, response
from tests.support.scripted import FAIL, PASS, box


def vote_on(*answers):
    responses = [response(box(answer)) for answer in answers]
    vote = asyncio.run(Vote.among(responses))
    return vote, asyncio.run(vote.agreements(responses)), responses


def test_spellings_of_one_answer_vote_together_and_a_missing_box_does_not_vote():
    vote, agreed, responses = vote_on(3, 3, r"\frac{1}{2}", None, "0.5", r"\dfrac{2}{4}", "0.5", "x")
    assert (vote.label, vote.ratio) == ("0.5", 4 / 7)
    assert agreed == [False, False, True, False, True, True, True, False]
    assert list(map(vote.count, responses)) == [2, 2, 4, 0, 4, 4, 4, 1]


def test_a_tie_goes_to_the_earliest_however_it_is_spelt():
    assert vote_on("2.0", 7, 7, 2)[0].label == "2.0"


def test_without_any_answer_nothing_agrees():
    vote, agreed, responses = vote_on(None, None)
    assert (vote.label, vote.ratio, agreed, responses[0].agreement.status) == (None, 0, [False] * 2, "no_answer")


def test_an_answer_that_hangs_the_grader_is_not_set_against_every_other(monkeypatch):
    hangs = []

    def grade(text, gold):
        hangs.extend([text] * ("slow" in text + gold))
        return Verdict(False, "timeout") if "slow" in text + gold else Verdict(text == box(gold))

    monkeypatch.setattr(voting, "grade", grade)
    vote, _, responses = vote_on("slow", *range(30), 29)
    assert (vote.label, len(hangs), responses[0].agreement.failed) == ("29", 3, True)


@pytest.mark.parametrize(
    ("text", "verdict", "accepts"),
    [
        (f"No mistake here. {PASS}\n", True, True),
        (f"{PASS} Wait. {FAIL}", False, False),
        (PASS.removesuffix("."), None, True),
        (FAIL.lower(), None, False),
        (f"{PASS} No MISTAKE.", None, True),
        ("I found no mistake. The answer is correct.", None, True),
        ("Nothing is wrong here.", None, True),
        ("Step 2 has a mistake.", None, False),
        ("Step 2 has a mistake. I doubt whether the final answer is correct.", None, False),
        ("The final answer is not correct.", None, False),
        (f"<think>{PASS}", None, True),
        ("", None, True),
    ],
)
def test_coverrls_verdicts(text, verdict, accepts):
    assert OneChat().read(text) == Review(verdict, accepts, text)


@pytest.mark.parametrize(
    ("text", "review"),
    [
        ("VERDICT: INCORRECT\nFEEDBACK: Step 2\nslips.", Review(False, False, "Step 2\nslips.")),
        ("It looked incorrect.\nverdict: correct\nfeedback: n/a.", Review(True, True, None)),
        ("VERDICT: CORRECT\nVERDICT: INCORRECT\nFEEDBACK: None", Review(False, False, None)),
        ("VERDICT: CORRECT or INCORRECT\nFEEDBACK: None", Review(None, True, None)),
        ("VERDICT: FALSE\nFEEDBACK: The correct step adds.", Review(False, False, "The correct step adds.")),
        ("1. VERDICT: CORRECT\n2. FEEDBACK: None", Review(True, True, None)),
        ("VERDICT:\nThe attempt is not correct.", Review(False, False, None)),
        ("**VERDICT:** incorrect", Review(False, False, None)),
        ("<think>\nVERDICT: INCORRECT\n</think>VERDICT: CORRECT", Review(True, True, None)),
        ("Who knows?", Review(None, True, None)),
    ],
)
def test_stvs_verdicts(text, review):
    assert Feedback().read(text) == review


def test_stvs_revision_has_three_messages_and_a_notice_where_feedback_is_missing():
    chat = Feedback().to_revise(PROBLEM, "try", Review(False, False, None))
    assert [each["role"] for each in chat] == ["user", "assistant", "user"] and Feedback.notice in chat[2]["content"]


def test_an_echo_of_the_prompts_example_casts_no_vote():
    assert Vote.of_texts([MATH_INSTRUCTION, MATH_INSTRUCTION, f"{box(7)} {MATH_INSTRUCTION}"]).counts == {"7": 1}


def test_an_answer_that_lost_the_vote_does_not_agree_with_the_label():
    assert vote_on(12, 12, r"12\text{ cm}", r"12\text{ km}")[1] == [True, True, True, False]
