"""What a recipe's `build_rows` is given, and what it returns. docs/EXTENDING.md has the whole protocol."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.settings import Settings

BIN = "tandem_bin"  # a column; in evaluation each of its values is a benchmark


class Sample(NamedTuple):
    text: str
    correct: bool | None  # None if its problem has no answer


class Workshop(Protocol):
    """Samples for a recipe's data. Each is saved as it ends, and serves any later run that asks the same."""

    settings: Settings

    async def sample(
        self, stage: str, by: str, problems: Sequence[Problem], n: int, temperature: float, max_tokens: int
    ) -> Iterator[list[Sample]]:
        """For each problem in turn, `n` samples by that role's model, or none if the prompt fills its context."""

    def report(self, what: str, count: float) -> None:
        """Prints a figure, and keeps it in the run's data/built.json."""


# The problems that episodes get, those that validation asks, and those for evaluation.
Built = tuple[Sequence[Problem], Sequence[Problem], Sequence[Problem]]
