"""What it takes to run one kind of evaluation, and how the kinds are found by name."""

import argparse
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.evaluation import flags
from tandem_rlvr.evaluation.counts import ResultReader
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.recipe import Evaluation


@dataclass(frozen=True)
class ResultJob:
    """The job of making one result file."""

    model: Model  # the model that the result is of
    write: Callable[
        [Path], Coroutine[Any, Any, None]
    ]  # If the file exists, this checks that it is current and samples nothing.
    file_in: Callable[
        [Path], Path
    ]  # It is asked only once the earlier jobs are done, as a junior's name depends on them.
    check: Callable[[Path], Awaitable[None]] | None = None  # raises what `write` would, before hours of other sampling


@dataclass(frozen=True)
class Phase(Evaluation):
    """An evaluation that the base can run. A recipe subclasses this for one whose result is not one of pass@k."""

    called_by: tuple[str, ...] = field(default=(), kw_only=True)  # flags that add it to the default phases

    summary: ClassVar[str] = ""  # for --help
    reads: ClassVar[tuple[str, ...]] = ()  # those of its flags that call for a note if no phase reads them
    needs_solo: ClassVar[bool] = False
    reader: ClassVar[ResultReader | None] = None  # None if its result is laid out as one of the general ones

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add the phase's own flags, to `tandem eval all` and to its own command."""

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add the flags that its own command needs besides."""
        parser.add_argument("--model", help=flags.MODEL_HELP)
        flags.add_sampling(parser)

    def target_of_command(self, arguments: argparse.Namespace) -> Target:
        return Target.to_evaluate(arguments.model, flags.thinking_asked(arguments))

    def with_flags(self, arguments: argparse.Namespace) -> Self:
        """Return the phase as the user's flags change it."""
        return self

    def jobs(self, request: Request) -> list[ResultJob]:
        """Find and check the models and problems, and return a job for each result file."""
        raise NotImplementedError

    def downloads(self, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
        """Return the models and data sets that `tandem fetch` must add for this phase, beyond the run's and the
        benchmarks.
        """
        return [], []

    def file_in(self, folder: Path) -> Path:
        return folder / f"{self.name}.json"


def recipes_phases() -> dict[str, Phase]:
    """Return the evaluations that the built-in recipes supply, which PHASES can name for any model."""
    return {name: registered(reference) for name, reference in registry().EVALUATIONS.items()}


def reader_of(phase: str) -> ResultReader | None:
    """Return the reader of a phase's results, or None if they hold pass@k or cross-entropies."""
    from tandem_rlvr.evaluation.from_solo.phases import PHASES_FROM_SOLO  # which subclass Phase

    if phase in PHASES_FROM_SOLO:
        return PHASES_FROM_SOLO[phase].reader
    reference = registry().EVALUATIONS.get(phase)
    return registered(reference).reader if reference else None
