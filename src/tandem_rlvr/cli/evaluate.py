"""`tandem eval`. Its commands include those of the recipes' evaluations, which are imported only when it runs."""

import argparse
import asyncio
import json
import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem_rlvr.cli.planning import add_gpu_flags, assume_gpus, require_dry_run
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import results_root
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.core.variables import VARIABLES, help_for, read_variable
from tandem_rlvr.evaluation import flags
from tandem_rlvr.evaluation.printing import print_result

if TYPE_CHECKING:
    from tandem_rlvr.evaluation.all_phases import AllPhases
    from tandem_rlvr.evaluation.phase import Phase


def add_to(subcommands: Any) -> None:
    # With another prefix for flags, argparse hands on all that follows, --help included.
    parser = subcommands.add_parser("eval", help="evaluate a model", add_help=False, prefix_chars="+")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    parsed = parser_of_eval().parse_args(arguments.words)
    parsed.run(parsed)


def parser_of_eval() -> argparse.ArgumentParser:
    from tandem_rlvr.evaluation.all_phases import built_in_phases

    parser, phases = argparse.ArgumentParser(prog="tandem eval"), built_in_phases()
    commands = parser.add_subparsers(required=True)
    for phase in phases.values():
        command = commands.add_parser(phase.name.replace("_", "-"), help=phase.summary)
        command.add_argument("--out", required=True, type=Path, metavar="FILE")
        (_add_legibility if phase.name == "legibility" else partial(_add_phase, phase))(command)

    drift = commands.add_parser("drift", help="how far the distribution of tokens moved from the base's")
    for name in ("base", "grpo", "tandem"):
        drift.add_argument(f"--{name}", required=name == "base", type=Path, help="its solo.json, or that file's folder")
    drift.add_argument("--out", required=True, type=Path, metavar="FILE")
    drift.set_defaults(run=_drift)

    everything = commands.add_parser(
        "all",
        help="the phases that suit the run",
        epilog=help_for("eval all"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        conflict_handler="resolve",  # Several phases read some flags.
    )
    everything.add_argument("--model", help=flags.MODEL_HELP)
    everything.add_argument("--tag", help="the folder under RESULTS_ROOT; default: named after the model")
    everything.add_argument("--dry-run", action="store_true", help="check the models, problems and juniors, and stop")
    everything.add_argument("--json", action="store_true", help="dry run: print the estimate as JSON")
    everything.add_argument("--phases", metavar="PHASE,...", help=f"of {', '.join(phases)} and the recipe's own")
    everything.add_argument("--recipe", help="the recipe whose evaluations to run; default: the run's")
    for add in (
        add_gpu_flags,
        flags.add_sampling,
        flags.add_hardware,
        *(each.add_flags for each in reversed(phases.values())),
    ):
        add(everything)
    # argparse checks a default that is text as it would a flag.
    given = {each.flag: text for name, each in VARIABLES.items() if each.flag and (text := read_variable(name))}
    everything.set_defaults(run=_all, **given)

    regrade = commands.add_parser("regrade", help="grade saved samples again, without a model")
    regrade.add_argument("path", type=Path, help="a result that has graded answers, or a folder of results")
    regrade.add_argument("--out", type=Path, metavar="FILE", help="default: in place")
    regrade.set_defaults(run=_regrade)
    return parser


def _add_phase(phase: "Phase", command: argparse.ArgumentParser) -> None:
    for add in (phase.add_command_flags, phase.add_flags, flags.add_hardware):
        add(command)
    command.set_defaults(run=partial(_one_phase, phase))


def _one_phase(phase: "Phase", arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.all_phases import PhaseChoice

    check_environment("eval")
    target = phase.target_of_command(arguments)
    choice = PhaseChoice.of(target.recipe(), arguments)
    solo_file = getattr(arguments, "solo", None) or arguments.out.with_name("solo.json")
    jobs = choice.named(phase.name).jobs(choice.request(target, arguments, solo_file))
    if len(jobs) != 1:
        raise TandemError("--out holds one junior's result. Name one with --junior, or use `tandem eval all`.")
    asyncio.run(jobs[0].write(arguments.out))
    print_result(arguments.out)


def _add_legibility(command: argparse.ArgumentParser) -> None:
    """Add the flags of `tandem eval legibility`, which needs a solo result and a junior, but not the senior's
    weights.
    """
    command.add_argument("--solo", required=True, type=Path, metavar="FILE")
    flags.add_junior(command)
    command.add_argument("--samples", type=flags.count, default=0, help="for each problem; 0 for all")
    command.add_argument("--gpu-util", type=float, default=0.60)
    command.add_argument("--max-batched-tokens", type=flags.positive, default=2048, help="bounds the engine's memory")
    command.add_argument("--chunk", type=flags.positive, default=2000, help="texts held in memory at once")
    command.set_defaults(run=_legibility)


def _legibility(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.legibility import ScoringLimits, legibility
    from tandem_rlvr.evaluation.targets import juniors_of, run_of
    from tandem_rlvr.models.model import Model
    from tandem_rlvr.runs.results import read_header

    solo = read_header(arguments.solo, "solo")
    run, path = None if arguments.junior else run_of(solo), solo["provenance"].get("run")
    if path and not (run or arguments.junior):
        raise TandemError(f"The run that was at {path} is gone, so its junior is unknown. Give --junior.")
    junior, *others = [Model.find(arguments.junior)] if arguments.junior else juniors_of(run)
    if others:
        raise TandemError("The run had a pool of juniors. Name one with --junior, or use `tandem eval all`.")
    limits = ScoringLimits(arguments.gpu_util, arguments.max_batched_tokens, arguments.chunk)
    asyncio.run(
        legibility(arguments.solo, junior, arguments.out, limits, arguments.samples, arguments.allow_vocab_mismatch)
    )
    print_result(arguments.out)


def _drift(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.drift import drift

    given = {name: path for name in ("base", "grpo", "tandem") if (path := getattr(arguments, name))}
    if len(given) < 2:
        raise TandemError("Give --grpo or --tandem, or both, to compare with the base.")
    drift({name: path / "solo.json" if path.is_dir() else path for name, path in given.items()}, arguments.out)
    print_result(arguments.out)


def _all(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation import cost

    check_environment("eval all")
    arguments.single_gpu = arguments.single_gpu or read_variable("SINGLE_GPU", False)
    if not arguments.dry_run:
        require_dry_run(arguments, *["--json"] * arguments.json)
        evaluation = _checked_phases(arguments)
        asyncio.run(evaluation.run())
        return print(f"Compare arms: tandem report {shlex.quote(str(evaluation.folder.parent))} --out report.html")
    assume_gpus(arguments)
    with redirect_stdout(sys.stderr):  # A script may read the output, and a user's judge may print.
        evaluation = _checked_phases(arguments)
        request = evaluation.request
        verdict = (
            f"Nothing stands in the way of evaluating {request.target.model.name} on {request.selection.benchmarks}."
        )
    if hours := cost.gpu_hours(evaluation):
        verdict += f" If every response fills its budget, it takes about {hours:.1f} GPU-hours on H100s."
    print(json.dumps({"gpu_hours": hours}) if arguments.json else verdict)


def _checked_phases(arguments: argparse.Namespace) -> "AllPhases":
    from tandem_rlvr.evaluation.all_phases import AllPhases
    from tandem_rlvr.evaluation.targets import Target

    target = Target.to_evaluate(arguments.model, flags.thinking_asked(arguments))
    evaluation = AllPhases.asked_by(arguments, target, results_root() / (arguments.tag or target.tag))
    asyncio.run(evaluation.check())
    return evaluation


def _regrade(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.regrade import regrade_all

    regrade_all(arguments.path, arguments.out)
