"""What a task supplies. Training, validation and evaluation reach a problem's task only through `task_of`."""

from collections.abc import Collection, Iterable
from typing import Any, Protocol

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.sandbox.pool import shared_pool
from tandem_rlvr.tasks.constraints import task as constraints
from tandem_rlvr.tasks.math import judging
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.text import ASK_TO_THINK
from tandem_rlvr.tasks.verdict import Verdict


class Task(Protocol):
    def question_of(self, messages: Messages) -> str:
        """What the chat asks, without the task's instruction."""

    def verify(self, problem: Problem, text: str) -> Verdict:
        """Whether the text solves the problem. Called from several threads."""

    def answer_span(self, problem: Problem, text: str) -> tuple[int, int] | None:
        """Where in the text the answer is, or None if it has none."""

    def shown_gold(self, answer: str) -> str:
        """A problem's `answer`, short enough for a line."""

    def identity(self) -> dict[str, Any]:
        """What decides its verdicts."""


TASKS: dict[str, Task] = {"math": math, "code": code, "constraints": constraints, judging.NAME: judging}


def task_of(problem: Problem) -> Task:
    return TASKS[problem.task]


def problem_of(task: str, source: str, index: int, messages: Messages, answer: str, **details: Any) -> Problem:
    last = messages[-1] | {"content": messages[-1]["content"].removesuffix(ASK_TO_THINK)}
    return Problem(source, index, messages, answer, TASKS[task].question_of([last]), task=task, **details)


def tasks_among(problems: Iterable[Problem]) -> set[str]:
    return {problem.task for problem in problems}


def verifiers(tasks: Collection[str]) -> dict[str, Any]:
    """The identity of each. That of maths is not under its name, as in the results that have no other."""
    others = {name: task.identity() for name, task in TASKS.items() if name in tasks and task is not math}
    return (math.identity() if "math" in tasks else {}) | others


def isolation(tasks: Collection[str]) -> dict[str, list[str]]:
    """What a run or a result records of this node's sandbox, if it needs one. Raises if that fails its probe."""
    return {"sandbox": shared_pool().layers} if "code" in tasks else {}
