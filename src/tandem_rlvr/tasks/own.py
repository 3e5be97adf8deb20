"""A task of the user's own: a class with `verify(problem, text)`, and optionally an `instruction`."""

import inspect
import math
import numbers
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.imports import imports_hash
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages, Problem
from tandem_rlvr.core.responses import Grade
from tandem_rlvr.core.user_code import blaming, load_file
from tandem_rlvr.tasks.verdict import Verdict


@dataclass(frozen=True)
class OwnTask:
    """The user's class, behind the `Task` protocol."""

    name: str
    instruction: str
    sha256: str
    imports_sha256: str | None
    instance: Any = field(compare=False)

    @classmethod
    def load(cls, reference: str, expected_sha256: str | None = None) -> "OwnTask":
        """Load FILE.py:NAME. A fault in the file shows here, before any engine starts."""
        file, name = located(reference).rsplit(":", 1)
        module, digest = load_file(Path(file), "task", expected_sha256)
        if not hasattr(module, name):
            raise TandemError(f"The task's file {file} has no {name}.")
        with blaming(f"The task {name} could not be made"):
            found = getattr(module, name)
            instance: Any = found() if inspect.isclass(found) else found
        try:
            inspect.signature(instance.verify).bind("problem", "text")
        except (AttributeError, TypeError) as error:
            raise TandemError(f"The task {name} needs a method verify(self, problem, text).") from error
        if inspect.iscoroutinefunction(instance.verify):
            raise TandemError(f"The verify of the task {name} must not be async. It is called from several threads.")
        if not isinstance(instruction := getattr(instance, "instruction", None) or "", str):
            raise TandemError(f"The instruction of the task {name} must be text.")
        return cls(name, instruction, digest, imports_hash(Path(file)), instance)

    def posed(self, problem: Problem) -> Problem:
        """Return the problem as one of this task, with this task's instruction in place of any other's."""
        if problem.task == self.name and problem.messages[-1]["content"].endswith(self.instruction):
            return problem
        asked = "\n\n".join(filter(None, [problem.question, self.instruction]))
        messages = [*problem.messages[:-1], problem.messages[-1] | {"content": asked}]
        return replace(
            problem, task=self.name, messages=messages, answer=problem.answer if problem.can_be_graded else None
        )

    def question_of(self, messages: Messages) -> str:
        return messages[-1]["content"].removesuffix(self.instruction).strip()

    def verify(self, problem: Problem, text: str) -> Verdict:
        with blaming(f"The task {self.name} failed on {problem.id}"):
            result = self.instance.verify(problem, text)
        score = result.reward if isinstance(result, Grade) else result
        if not (isinstance(score, numbers.Real | np.bool_) and math.isfinite(score)):
            raise TandemError(
                f"On {problem.id}, the task {self.name} returned {repr(result)[:60]}, where a bool, a finite number or "
                "a Grade is needed."
            )
        if isinstance(result, Grade):
            parts = {name: float(value) for name, value in result.parts.items() if isinstance(value, int | float)}
            return Verdict(bool(result.correct), result.status, result.detail, parts, float(score))
        return Verdict(float(score) >= 1, score=float(score))

    def answer_span(self, problem: Problem, text: str) -> tuple[int, int]:
        return 0, len(text)

    def shown_gold(self, answer: Any) -> str:
        return "" if answer is None else str(answer)[:200]

    def identity(self) -> dict[str, Any]:
        return {"sha256": self.sha256} | ({"imports_sha256": self.imports_sha256} if self.imports_sha256 else {})


class ScoredByEnvironment(OwnTask):
    """The task of an environment's problems. They are read as a user's own, and a rollout brings its score with it."""

    def verify(self, problem: Problem, text: str) -> Verdict:
        raise TandemError(f"{problem.id} is scored by playing it in its environment, so set RL_ENV.")

    def identity(self) -> dict[str, Any]:
        return {"right_from": 1}


SCORED_BY_ENVIRONMENT = ScoredByEnvironment(ENVIRONMENT_TASK, "", "", None, None)


def located(reference: str) -> str:
    """Return FILE.py:NAME with an absolute path."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise TandemError(f"TASK={reference} must be FILE.py:NAME.")
    return f"{Path(file).expanduser().absolute()}:{name}"
