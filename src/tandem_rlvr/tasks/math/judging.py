"""The task of STV's verifier: to say whether an attempt is right. Recipes build such problems from maths problems."""

from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.thinking import after_thinking, without_thoughts
from tandem_rlvr.tasks.math.reviews import FEEDBACK, VERDICT_LINE, Feedback
from tandem_rlvr.tasks.verdict import Verdict

NAME = "verdict"
ANSWERS = {True: "CORRECT", False: "INCORRECT"}


def question_of(messages: Messages) -> str:
    return messages[-1]["content"].removeprefix(Feedback.before_problem).removesuffix(Feedback.request)


def verify(problem: Problem, text: str) -> Verdict:
    """The verdict must be the true one, and the field of feedback filled, if only with None."""
    if (verdict := Feedback().read(text).verdict) is None:
        return Verdict(False, "no_answer")
    field = FEEDBACK.search(without_thoughts(text))
    return Verdict(ANSWERS[verdict] == problem.answer and bool(field and field[1].strip()))


def answer_span(problem: Problem, text: str) -> tuple[int, int] | None:
    spans = [line.span() for line in VERDICT_LINE.finditer(text, after_thinking(text))]
    return spans[-1] if spans else None


def shown_gold(answer: str) -> str:
    return answer


def identity() -> dict[str, Any]:
    return {"rule": 2}
