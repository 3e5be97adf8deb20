"""What a task supplies. Training, validation and evaluation reach a problem's task only through `task_of`."""

from typing import Protocol

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.math.grading.grader import Verdict


class Task(Protocol):
    def prompt(self, question: str) -> Messages:
        """The chat that asks the question, and says how to answer."""

    def verify(self, problem: Problem, text: str) -> Verdict:
        """Whether the text solves the problem. Called from several threads."""

    def answer_span(self, text: str, /) -> tuple[int, int] | None:
        """Where in the text the answer is, or None if it has none."""


TASKS: dict[str, Task] = {"math": math}


def task_of(problem: Problem) -> Task:
    return TASKS[problem.task]
