"""The evaluations `verify` and `first_error`: their flags, their verifier, and the solutions that it judges."""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tandem_rlvr import TandemError
from tandem_rlvr.data.reading.hub import HubUnavailable
from tandem_rlvr.data.sets.benchmarks import entries_of
from tandem_rlvr.evaluation import flags
from tandem_rlvr.evaluation.phase import Phase, ResultJob
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.targets import Target, run_of
from tandem_rlvr.runs.results import read_header

from .. import steps
from .judging import MAX_TOKENS, StepVerifier, first_error, verify
from .labelled_steps import PROCESSBENCH, LabelledSolution, read_labelled_steps
from .reader import SoloVerdictsReader, VerdictsReader


@dataclass(frozen=True, kw_only=True)
class WithStepVerifier(Phase):
    """An evaluation of a verifier of steps. A run that trained two models stands for the second of them."""

    needs_named_verifier: bool = False  # true for a run that trained without one

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--verifier", help="a model, or a Tango run, which stands for its verifier; default: the run's"
        )
        parser.add_argument(
            "--verifier-tokens", type=flags.positive, help="in a verification of steps; default: its run's, or 4096"
        )
        parser.add_argument(
            "--plain-verifier", action="store_true", help="prompt it without its chat template, as Tango does"
        )

    def downloads(self, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
        return [arguments.verifier] if arguments.verifier else [], []

    def _verifier(self, request: Request) -> StepVerifier:
        given = request.arguments
        if self.needs_named_verifier and not given.verifier:
            raise TandemError("This run had no verifier. Name one in VERIFIER_MODEL or --verifier.")
        named, own_tokens = Target.find(given.verifier) if given.verifier else request.target, None
        if named.run and (roles := named.run.further_trained()):
            own_tokens = named.settings().of_role(roles[0]).data.max_response_length
        model = named.further_trained() or named.model.as_trained()
        if given.plain_verifier:
            model = model.with_template(steps.PLAIN_TEMPLATE, steps.END_OF_VERIFICATION)
        return StepVerifier(model, given.verifier_tokens or own_tokens or MAX_TOKENS)


@dataclass(frozen=True, kw_only=True)
class Verify(WithStepVerifier):
    name: str = "verify"

    summary = "how often a verifier of steps is right about solo's solutions"
    reads = ("verifier",)
    needs_solo = True
    reader = SoloVerdictsReader()

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--solo", required=True, type=Path, metavar="FILE")

    def target_of_command(self, arguments: argparse.Namespace) -> Target:
        solo = read_header(arguments.solo, "solo")
        run = None if arguments.verifier else run_of(solo)
        if not (run or arguments.verifier):
            raise TandemError(f"{arguments.solo} is not of a run that is still here. Give --verifier.")
        return Target.find(str(run.weights(solo["provenance"]["step"])) if run else arguments.verifier)

    def jobs(self, request: Request) -> list[ResultJob]:
        write = partial(verify, request.solo_file, self._verifier(request), machine=request.hardware)
        return [ResultJob(request.target.model, write, self.file_in)]


@dataclass(frozen=True, kw_only=True)
class FirstError(WithStepVerifier):
    name: str = "first_error"
    labelled_steps: str | None = PROCESSBENCH

    summary = "how often a verifier of steps finds the first faulty one, as in ProcessBench"
    reads = ("verifier", "labelled_steps")
    reader = VerdictsReader()

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        parser.add_argument(
            "--labelled-steps", metavar="FILE,...", help="in ProcessBench's format; default: ProcessBench"
        )

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        flags.add_limits(parser)

    def target_of_command(self, arguments: argparse.Namespace) -> Target:
        return Target.find(arguments.verifier)

    def jobs(self, request: Request) -> list[ResultJob]:
        given, target = request.arguments, request.target
        names = given.labelled_steps or self.labelled_steps
        labelled = labelled_solutions(names, flags.drops_odd_rows(given), given.limit, given.limit_per_benchmark)
        write = partial(first_error, target, labelled, self._verifier(request), machine=request.hardware)
        return [ResultJob(target.model, write, self.file_in)]

    def downloads(self, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
        return super().downloads(arguments)[0], entries_of(arguments.labelled_steps or self.labelled_steps or "")


VERIFY, FIRST_ERROR = Verify(), FirstError()


def labelled_solutions(names: str | None, drop_odd_rows: bool, limit: int, limit_each: int) -> list[LabelledSolution]:
    """Read the labelled solutions. ProcessBench lists its flawed solutions first, so a limit alternates the kinds."""
    if not names:
        raise TandemError("first_error needs files in ProcessBench's format. Name them in LABELLED_STEPS.")
    try:
        found = [each for name in entries_of(names) for each in read_labelled_steps(name, drop_odd_rows)]
    except HubUnavailable as error:
        raise error.with_remedy("name local copies in LABELLED_STEPS, or leave first_error out of PHASES") from error
    if not (limit or limit_each):
        return found
    seen, ranked, subsets = Counter[tuple[str, bool]](), [], list(dict.fromkeys(each.subset for each in found))
    for each in found:
        seen[kind := (each.subset, each.first_error < 0)] += 1
        ranked.append((seen[kind], each))
    in_turns = [each for _, each in sorted(ranked, key=lambda pair: pair[0])]
    kept = [[each for each in in_turns if each.subset == subset][: limit_each or None] for subset in subsets]
    return [each for some in kept for each in some][: limit or None]
