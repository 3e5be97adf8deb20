"""The task `literal`, whose answer is a Python value in a box, as in CRUXEval.

The maths grader will not do, as it ignores case, quotes and the order of a list.
"""

import ast
import re
from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.tasks.math.grading.extract import final_answer, final_answer_span
from tandem_rlvr.tasks.verdict import Verdict

__all__ = ["INSTRUCTION", "answer_span", "identity", "question_of", "shown_gold", "verify"]

INSTRUCTION = r"Reason step by step, and put only that value, as a Python literal, inside \boxed{}."
RULE, LONGEST = 1, 10_000  # characters in an answer
IN_TEXT = re.compile(r"\\text(?:tt)?\{(.*)\}", re.DOTALL)


def question_of(messages: Messages) -> str:
    return messages[-1]["content"].removesuffix(INSTRUCTION).strip()


def verify(problem: Problem, text: str) -> Verdict:
    """Compare the values with ==, as CRUXEval's own assert does. LaTeX's escapes are undone only if they must be."""
    if not (answer := final_answer(text)):
        return Verdict(False, "no_answer")
    answer = wrapped[1].strip() if (wrapped := IN_TEXT.fullmatch(answer)) else answer
    for spelling in (answer, re.sub(r"\\([{}])", r"\1", answer)) if len(answer) <= LONGEST else ():
        try:
            value = ast.literal_eval(spelling)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
        return Verdict(value == ast.literal_eval(problem.answer))
    return Verdict(False)


def answer_span(problem: Problem, text: str) -> tuple[int, int] | None:
    return final_answer_span(text)


def shown_gold(answer: str) -> str:
    return answer


def identity() -> dict[str, Any]:
    return {"rule": RULE}
