"""The maths task: an instruction to box the answer, and the grader."""

from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.tasks.math.grading.extract import EXAMPLE, final_answer_span
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.math.grading.grader import grader_identity as identity
from tandem_rlvr.tasks.verdict import Verdict

__all__ = [
    "MATH_INSTRUCTION",
    "answer_span",
    "identity",
    "key_of",
    "problem",
    "prompt",
    "question_of",
    "shown_gold",
    "verify",
]

MATH_INSTRUCTION = f"Solve the following math problem step by step. Put your final answer {EXAMPLE}."


def prompt(question: str) -> Messages:
    return [
        {
            "role": "user",
            "content": question if question.endswith(MATH_INSTRUCTION) else f"{question} {MATH_INSTRUCTION}",
        }
    ]


def question_of(messages: Messages) -> str:
    return messages[-1]["content"].removesuffix(MATH_INSTRUCTION).strip()


def key_of(messages: Messages) -> str:
    """Return the `Problem.key` of the problem that this chat asks."""
    return "".join(question_of(messages).split())


def problem(source: str, index: int, messages: Messages, answer: str, **details: Any) -> Problem:
    return Problem(source, index, messages, answer, question_of(messages), **details)


def verify(problem: Problem, text: str) -> Verdict:
    return grade(text, problem.answer)


def answer_span(problem: Problem, text: str) -> tuple[int, int] | None:
    return final_answer_span(text)


def shown_gold(answer: str) -> str:
    return answer
