"""A problem, whatever its task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of

Messages = list[dict[str, str]]  # a chat; each message has a "role" and a "content"


@dataclass(frozen=True)
class Problem:
    """What a model is asked, and what its response is judged against."""

    source: str  # the name of its file or data set
    index: int
    messages: Messages  # the prompt, with the task's instruction and any worked examples
    answer: str  # empty if it has none, which only a label-free recipe takes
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
        """What copies of one problem share, whatever their white space."""
        return "".join(self.question.split())

    def without_answer(self) -> "Problem":
        """Nor anything that may give it away."""
        return replace(self, answer="", reference=None, columns={})


def with_distinct_ids(problems: list[Problem], name: str) -> list[Problem]:
    """Seeds and rollout records go by id, so if two problems share one, all are numbered by their position."""
    seen: dict[str, Problem] = {}
    for problem in problems:
        if (first := seen.setdefault(problem.id, problem)) is not problem:
            note(
                f"{name}: {first.place} and {problem.place} share the id {problem.id}, so all problems are "
                "renumbered from 0, in the order in which they were read."
            )
            return [replace(problem, index=index) for index, problem in enumerate(problems)]
    return problems


def require_maths(problems: Iterable[Problem], because: str) -> None:
    if other := next((problem for problem in problems if problem.task != "math"), None):
        raise TandemError(f"{because}, and {other.source}, {other.place}, is a {other.task} problem.")


def content_hash(problems: Sequence[Problem]) -> str:
    """Covers what a model and the grader see, whatever file it came from."""
    return sha256_of([(problem.messages, problem.answer) for problem in problems])


def columns_hash(problems: Sequence[Problem]) -> str:
    """Covers what only a user's own reward or recipe sees."""
    return sha256_of([(problem.reference, problem.columns) for problem in problems])
