"""A problem, whatever its task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of

BENCHMARK_COLUMN = "tandem_bin"  # If all problems of a file have this column, each of its values is a benchmark.
ENVIRONMENT_TASK = "environment"  # the task of problems whose rollouts an environment scores
Messages = list[dict[str, str]]  # a chat; each message has a "role" and a "content"


@dataclass(frozen=True)
class Problem:
    """What a model is asked, and what its response is judged against."""

    source: str  # the name of its file or data set
    index: int
    messages: Messages  # the prompt, with the task's instruction and any worked examples
    answer: Any  # text, which is empty if there is none; under a user's own task any JSON value, or None
    question: str  # as the file has it, without either
    place: str = ""  # where the user finds it, such as "line 12"
    subset: str | None = None
    reference: str | None = None  # the file's own worked solution
    columns: Mapping[str, Any] = field(default_factory=dict)  # the rest of its row
    task: str = "math"

    @property
    def id(self) -> str:
        return f"{self.source}/{self.index}"

    @property
    def key(self) -> str:
        """The question without white space, which copies of one problem share.

        An environment may open all its problems with the same words, so there the rest of the row counts too.
        """
        hidden = sha256_of([self.answer, self.columns]) if self.task == ENVIRONMENT_TASK else ""
        return "".join(self.question.split()) + hidden

    @property
    def can_be_graded(self) -> bool:
        """Whether the problem has an answer, or is of a user's own task, which may need none."""
        return self.answer != ""

    def without_answer(self) -> "Problem":
        """Return the problem without its answer, and without the solution and other columns, which may reveal it."""
        return replace(self, answer="", reference=None, columns={})


def with_distinct_ids(problems: list[Problem], name: str) -> list[Problem]:
    """Return the problems, renumbered if two share an id. Seeds and rollout records go by id, so ids must differ."""
    seen: dict[str, Problem] = {}
    for problem in problems:
        if (first := seen.setdefault(problem.id, problem)) is not problem:
            note(
                f"{name}: {first.place} and {problem.place} share the id {problem.id}, so all problems are "
                "renumbered from 0, in the order in which they were read."
            )
            return [replace(problem, index=index) for index, problem in enumerate(problems)]
    return problems


def require_task(task: str, problems: Iterable[Problem], who: str) -> None:
    """Raise TandemError unless all the problems are of this task. `who` names what needs that."""
    if other := next((problem for problem in problems if problem.task != task), None):
        raise TandemError(
            f"{who} takes only {task} problems, and {other.source}, {other.place}, is a {other.task} one."
        )


def content_hash(problems: Sequence[Problem]) -> str:
    """Hash what a model and the grader see of the problems, whatever file they came from."""
    return sha256_of([(problem.messages, problem.answer) for problem in problems])


def columns_hash(problems: Sequence[Problem]) -> str:
    """Hash the parts of the problems that only a user's own reward, task or recipe sees."""
    return sha256_of([(problem.reference, problem.columns) for problem in problems])
