"""What a task supplies. Training, validation and evaluation reach a problem's task only through `task_of`."""

from collections.abc import Collection, Iterable
from typing import Any, Protocol

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages, Problem
from tandem_rlvr.tasks import literal
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.sandbox.pool import shared_pool
from tandem_rlvr.tasks.constraints import task as constraints
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.own import SCORED_BY_ENVIRONMENT, OwnTask
from tandem_rlvr.tasks.text import ASK_TO_THINK
from tandem_rlvr.tasks.verdict import Verdict


class Task(Protocol):
    def question_of(self, messages: Messages) -> str:
        """Return what the chat asks, without the task's instruction."""

    def verify(self, problem: Problem, text: str) -> Verdict:
        """Judge whether the text solves the problem. This is called from several threads at once."""

    def answer_span(self, problem: Problem, text: str) -> tuple[int, int] | None:
        """Return where in the text the answer lies, or None if it has none."""

    def shown_gold(self, answer: str) -> str:
        """Return a problem's `answer` in a form that is short enough for one line."""

    def identity(self) -> dict[str, Any]:
        """Return what decides the task's verdicts, such as the version of its rule."""


BUILT_IN: dict[str, Task] = {"math": math, "code": code, "constraints": constraints, "literal": literal}
# The other tasks that this process knows, by name. The user's own join when they are loaded.
_loaded: dict[str, OwnTask] = {ENVIRONMENT_TASK: SCORED_BY_ENVIRONMENT}
# Problems of a task that is not loaded can still be read and shown, and this stands in for their task.
_NOT_LOADED = OwnTask("", "", "", None, None)


def load_task(reference: str | None, expected_sha256: str | None = None) -> OwnTask | None:
    """Load the user's FILE.py:NAME, so that its problems can be graded. None and `built-in` ask for no own task."""
    if reference in (None, "built-in"):
        return None
    task = OwnTask.load(str(reference), expected_sha256)
    if task.name in (*BUILT_IN, ENVIRONMENT_TASK):
        raise TandemError(f"The problems of TASK={reference} would pass for the built-in {task.name}'s. Rename it.")
    _loaded[task.name] = task
    return task


def is_known(name: str) -> bool:
    return name in BUILT_IN or name in _loaded


def task_of(problem: Problem) -> Task:
    """Return the task that grades this problem."""
    return _task_named(problem.task)


def _task_named(name: str) -> Task:
    if task := BUILT_IN.get(name) or _loaded.get(name):
        return task
    raise TandemError(
        f"There is no task {name!r} to grade by. The built-in tasks are {', '.join(BUILT_IN)}. For one of your own, "
        f"set TASK=FILE.py:{name}, or in Python give it as `task`."
    )


def for_showing(name: str) -> Task:
    """Return the task of this name, for all that it does but grading. It need not have been loaded."""
    return BUILT_IN.get(name) or _loaded.get(name) or _NOT_LOADED


def problem_of(task: str, source: str, index: int, messages: Messages, answer: Any, **details: Any) -> Problem:
    last = messages[-1] | {"content": messages[-1]["content"].removesuffix(ASK_TO_THINK)}
    return Problem(source, index, messages, answer, for_showing(task).question_of([last]), task=task, **details)


def tasks_among(problems: Iterable[Problem]) -> set[str]:
    return {problem.task for problem in problems}


def grading_rules(tasks: Collection[str]) -> dict[str, Any]:
    """Return what identifies how each task grades. The keys of maths stand at the top, and the others' under a name."""
    others = {name: _task_named(name).identity() for name in sorted(tasks) if name != "math"}
    return (math.identity() if "math" in tasks else {}) | others


def isolation(tasks: Collection[str]) -> dict[str, list[str]]:
    """Return what a run or a result records of this node's sandbox, if it needs one.

    A sandbox that leaks is an error.
    """
    return {"sandbox": shared_pool().layers} if "code" in tasks else {}
