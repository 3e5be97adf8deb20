"""`tandem eval verify` and `tandem eval first-error`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem_rlvr.cli.arguments import add_odd_rows_flag, count, drops_odd_rows, positive
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.evaluation.printing import print_result

if TYPE_CHECKING:
    from tandem_rlvr.evaluation.targets import Target
    from tandem_rlvr.evaluation.verdicts.phase import Verifier
    from tandem_rlvr.tasks.reading.labelled_steps import LabelledSolution

VERIFIER_HELP = "a model, or a Tango run, which stands for its verifier; default: that of"


def add_to(phases: Any) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    verify = phases.add_parser("verify", help="how often a verifier of steps is right about solo's solutions")
    verify.add_argument("--solo", required=True, type=Path, metavar="FILE")
    verify.add_argument("--verifier", help=f"{VERIFIER_HELP} the run that wrote them")
    verify.set_defaults(run=_verify)
    first_error = phases.add_parser("first-error", help="how often it finds the first faulty step, as in ProcessBench")
    first_error.add_argument("--verifier", help=f"{VERIFIER_HELP} the latest run")
    first_error.add_argument("--limit", type=count, default=0, help="so many solutions of all; 0 for all")
    first_error.add_argument("--limit-per-benchmark", type=count, default=0, help="so many of each subset")
    add_labelled_steps(first_error)
    add_odd_rows_flag(first_error)
    first_error.set_defaults(run=_first_error)
    for parser in (verify, first_error):
        add_verifiers_flags(parser)
        parser.add_argument("--gpu-util", type=float, help="an engine's share of its card; default 0.85")
        parser.add_argument("--single-gpu", action="store_true", help="use only the first card")
    return verify, first_error


def add_verifiers_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--verifier-tokens", type=positive, help="in a verification of steps; default: its run's, or 4096"
    )
    parser.add_argument(
        "--plain-verifier", action="store_true", help="prompt it without its chat template, as Tango does"
    )


def add_labelled_steps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labelled-steps", metavar="FILE,...", help="in ProcessBench's format; default: ProcessBench")


def verifier_of(arguments: argparse.Namespace, target: "Target") -> "Verifier":
    from tandem_rlvr.evaluation.verdicts.choice import verifier_for

    return verifier_for(target, arguments.verifier, arguments.plain_verifier, arguments.verifier_tokens)


def labelled_of(arguments: argparse.Namespace, target: "Target") -> list["LabelledSolution"]:
    from tandem_rlvr.evaluation.verdicts.choice import default_labelled_steps, labelled_solutions

    names = arguments.labelled_steps or default_labelled_steps(target)
    return labelled_solutions(names, drops_odd_rows(arguments), arguments.limit, arguments.limit_per_benchmark)


def _verify(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.results import read_header
    from tandem_rlvr.evaluation.sampled import Hardware
    from tandem_rlvr.evaluation.targets import Target, run_of
    from tandem_rlvr.evaluation.verdicts.phase import verify

    check_environment("eval")
    solo = read_header(arguments.solo, "solo")
    run = None if arguments.verifier else run_of(solo)
    if not (run or arguments.verifier):
        raise TandemError(f"{arguments.solo} is not of a run that is still here. Give --verifier.")
    target = Target.find(str(run.weights(solo["provenance"]["step"])) if run else arguments.verifier)
    machine = Hardware(arguments.gpu_util, arguments.single_gpu)
    verify(arguments.solo, verifier_of(arguments, target), arguments.out, machine)
    print_result(arguments.out)


def _first_error(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.sampled import Hardware
    from tandem_rlvr.evaluation.targets import Target
    from tandem_rlvr.evaluation.verdicts.phase import first_error

    check_environment("eval")
    target, machine = Target.find(arguments.verifier), Hardware(arguments.gpu_util, arguments.single_gpu)
    first_error(target, labelled_of(arguments, target), verifier_of(arguments, target), arguments.out, machine)
    print_result(arguments.out)
