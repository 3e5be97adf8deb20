import argparse
import json
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem_rlvr.cli import verdicts
from tandem_rlvr.cli.arguments import (
    add_card_flags,
    add_odd_rows_flag,
    add_team_arguments,
    add_thinking_flag,
    assume_cards,
    count,
    drops_odd_rows,
    positive,
    require_dry_run,
    schedule_of,
    thinking_asked,
)
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import results_root
from tandem_rlvr.core.runs import VERIFIER_WEIGHTS, RunFolder
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.core.variables import VARIABLES, help_for, read_variable
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.printing import print_result
from tandem_rlvr.evaluation.refine import protocols

if TYPE_CHECKING:
    from tandem_rlvr.evaluation.all_phases import AllPhases
    from tandem_rlvr.evaluation.partners.team import Team
    from tandem_rlvr.evaluation.plan import Selection
    from tandem_rlvr.evaluation.refine.phase import Refinement
    from tandem_rlvr.evaluation.targets import Target

MODEL_HELP = "a Hub id[@REVISION], a checkpoint, or a run folder (its best step); default: the latest run"
JUNIOR_HELP = "a model; in handoff also MODEL@URL or person. Default: the run's, else this hardware's base model"
OR_OWN = ", or in refine the protocol's"
DECODING = {"temperature": float, "top_p": float, "top_k": int}


def add_to(subcommands: Any) -> None:
    phases = subcommands.add_parser("eval", help="evaluate a model").add_subparsers(required=True)

    solo = phases.add_parser("solo", help="pass@k of a model alone")
    solo.add_argument("--model", help=MODEL_HELP)
    _add_sampling(solo)
    solo.set_defaults(run=_solo)

    handoff = phases.add_parser("handoff", help="pass@k of a senior that takes turns with a junior")
    handoff.add_argument("--senior", dest="model", help=MODEL_HELP)
    handoff.add_argument("--solo", type=Path, help="to give handoff as a share of; default: solo.json beside --out")
    _add_sampling(handoff)
    _add_team(handoff)
    handoff.set_defaults(run=_handoff)

    legibility = phases.add_parser("legibility", help="the junior's surprise at the senior's solo texts")
    legibility.add_argument("--solo", required=True, type=Path, metavar="FILE")
    _add_junior(legibility)
    legibility.add_argument("--samples", type=count, default=0, help="for each problem; 0 for all")
    legibility.add_argument("--gpu-util", type=float, default=0.60)
    legibility.add_argument("--max-batched-tokens", type=positive, default=2048, help="bounds the engine's memory")
    legibility.add_argument("--chunk", type=positive, default=2000, help="texts held in memory at once")
    legibility.set_defaults(run=_legibility)

    refine = phases.add_parser("refine", help="accuracy by round, when a verifier's rejection brings a revision")
    refine.add_argument("--model", help=MODEL_HELP)
    _add_sampling(refine)
    _add_refinement(refine)
    refine.set_defaults(run=_refine)

    drift = phases.add_parser("drift", help="how far the distribution of tokens moved from the base's")
    for name in ("base", "grpo", "tandem"):
        drift.add_argument(f"--{name}", required=name == "base", type=Path, help="its solo.json, or that file's folder")
    drift.set_defaults(run=_drift)
    verify, first_error = verdicts.add_to(phases)
    for parser in (solo, handoff, legibility, refine, verify, first_error, drift):
        parser.add_argument("--out", required=True, type=Path, metavar="FILE")

    everything = phases.add_parser(
        "all",
        help="the phases that suit the run",
        epilog=help_for("eval all"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    everything.add_argument("--model", help=MODEL_HELP)
    everything.add_argument("--tag", help="the folder under RESULTS_ROOT; default: named after the model")
    everything.add_argument("--dry-run", action="store_true", help="check the models, problems and juniors, and stop")
    everything.add_argument("--json", action="store_true", help="dry run: print the estimate as JSON")
    add_card_flags(everything)
    _add_sampling(everything)
    everything.add_argument("--phases", metavar="PHASE,...", help="default: those that suit the run's recipe")
    _add_team(everything)
    _add_refinement(everything)
    verdicts.add_verifiers_flags(everything)
    verdicts.add_labelled_steps(everything)
    # argparse checks a default that is text as it would a flag.
    given = {each.flag: text for name, each in VARIABLES.items() if each.flag and (text := read_variable(name))}
    everything.set_defaults(run=_all, **given)

    regrade = phases.add_parser("regrade", help="grade saved samples again, without a model")
    regrade.add_argument("path", type=Path, help="a solo, handoff or refine result, or a folder of them")
    regrade.add_argument("--out", type=Path, metavar="FILE", help="default: in place")
    regrade.set_defaults(run=_regrade)


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--benchmarks", metavar="NAME_OR_FILE,...", help="default: the paper's, or a cpu run's task")
    parser.add_argument("--arithmetic-edition", type=positive, help="of the built-in task; default: the run's")
    parser.add_argument("--examples-from", type=Path, metavar="RUN", help="use that run's worked examples")
    parser.add_argument("--unseen-by", metavar="RUN,...", help="also leave out the problems that these runs have seen")
    parser.add_argument("--keep-overlap", action="store_true", help="score seen problems too; also KEEP_OVERLAP=1")
    add_odd_rows_flag(parser)
    add_thinking_flag(parser)
    parser.add_argument("--n", type=positive, help=f"samples for each problem; default: {protocol.SAMPLES}{OR_OWN}")
    parser.add_argument("--limit", type=count, default=0, help="the first so many problems of all; 0 for all")
    parser.add_argument("--limit-per-benchmark", type=count, default=0, help="the first so many of each")
    for name, kind in DECODING.items():
        usual = getattr(protocol.SAMPLING, name)
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=f"default: {usual}{OR_OWN}")
    parser.add_argument(
        "--max-tokens", type=positive, help=f"default: {protocol.SAMPLING.max_tokens}, or the task's own"
    )
    parser.add_argument("--seed", type=int, default=protocol.SEED)
    parser.add_argument("--gpu-util", type=float, help="an engine's share of its card; default 0.85, or 0.42 if shared")
    parser.add_argument("--single-gpu", action="store_true", help="use only the first card")


def _add_junior(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junior", help=JUNIOR_HELP)
    parser.add_argument("--allow-vocab-mismatch", action="store_true", help="if only some tokens' names differ")


def _add_team(parser: argparse.ArgumentParser) -> None:
    _add_junior(parser)
    parser.add_argument("--requests-at-once", type=positive, default=16, help="to a junior's endpoint")
    add_team_arguments(parser)


def _add_refinement(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--protocol", type=_protocol_name, help="coverrl or stv; default: the run's, else coverrl")
    parser.add_argument("--verifier", help="a model, named as --model is, or none; default: the run's, else that model")
    parser.add_argument("--best-of-n", action="store_true", help="a rejection brings a fresh attempt, not a revision")
    parser.add_argument("--token-budget", type=positive, help="no further attempt once a chain has used so many tokens")
    parser.add_argument("--rounds", type=positive, help="attempts in a chain, at most; default: 2, or in stv 20")


def _protocol_name(text: str) -> str:
    if text not in protocols.PROTOCOLS:  # argparse's own `choices` would let a variable's value through
        raise argparse.ArgumentTypeError(f"{text} is none of {', '.join(protocols.PROTOCOLS)}")
    return text


def _selection(
    arguments: argparse.Namespace, target: "Target", *results: Path, refining: protocols.Protocol | None = None
) -> "Selection":
    from tandem_rlvr.evaluation.plan import Selection
    from tandem_rlvr.evaluation.targets import examples_of, reward_of

    examples = examples_of(target.run, arguments.examples_from)
    others = arguments.unseen_by.split(",") if arguments.unseen_by else []
    decoding = {name: value for name in DECODING if (value := getattr(arguments, name)) is not None}
    is_greedy = target.own("writes_steps") and not (refining or decoding or arguments.n)  # as in Tango's paper
    decoding |= {"temperature": 0.0} if is_greedy else {}
    named = protocols.PROTOCOLS.get(getattr(arguments, "protocol", None) or target.own("refine_protocol")) or refining
    return Selection(
        benchmarks=arguments.benchmarks or target.default_benchmarks(named.benchmarks if named else None),
        limit=arguments.limit,
        limit_per_benchmark=arguments.limit_per_benchmark,
        samples=arguments.n or (refining.samples if refining else 1 if is_greedy else protocol.SAMPLES),
        seed=arguments.seed,
        sampling=replace(refining.sampling if refining else protocol.SAMPLING, **decoding),
        max_tokens=arguments.max_tokens or (None if arguments.benchmarks else target.own_token_budget()),
        arithmetic_edition=arguments.arithmetic_edition or target.arithmetic_edition(*results),
        examples=examples,
        drop_odd_rows=drops_odd_rows(arguments),
        reward=reward_of(target.run),
        runs=[*filter(None, [target.run]), *(RunFolder.at(Path(name.strip())) for name in others)],
        keep_overlap=arguments.keep_overlap or read_variable("KEEP_OVERLAP", False),
    )


def _target(arguments: argparse.Namespace) -> "Target":
    from tandem_rlvr.evaluation.targets import Target

    target = Target.find(arguments.model)
    if target.run and target.model.folder.parent.name == VERIFIER_WEIGHTS:
        raise TandemError(f"That is a verifier. To evaluate the pair, name {target.run.weights(target.step or 0)}.")
    return target.with_thinking(thinking_asked(arguments))


def _teams(arguments: argparse.Namespace, target: "Target") -> list["Team"]:
    from tandem_rlvr.evaluation.partners.team import Team, find_juniors
    from tandem_rlvr.evaluation.targets import juniors_of

    juniors = find_juniors(arguments.junior, arguments.requests_at_once) if arguments.junior else juniors_of(target.run)
    choices = schedule_of(arguments), arguments.engine, arguments.allow_vocab_mismatch
    return [Team.checked(target.model, junior, *choices) for junior in juniors]


def _refinement(arguments: argparse.Namespace, target: "Target", *results: Path) -> "Refinement":
    from tandem_rlvr.evaluation.refine.phase import NO_VERIFIER, Refinement
    from tandem_rlvr.evaluation.targets import Target

    recipe_settings = target.run.description()["settings"].get("recipe", {}) if target.run else {}
    named = Target.find(arguments.verifier) if arguments.verifier not in (None, NO_VERIFIER) else None
    name = arguments.protocol or target.own("refine_protocol") or (named and named.own("refine_protocol")) or "coverrl"
    chosen = protocols.chosen(name, arguments.rounds, recipe_settings)
    chosen = replace(chosen, best_of_n=arguments.best_of_n, token_budget=arguments.token_budget)
    verifier = named.as_verifier() if named else None
    verifier = verifier if arguments.verifier else target.helper("verifier") or target.model
    selection = _selection(arguments, target, *results, refining=chosen)
    return Refinement.checked(target.helper("generator") or target.model, verifier, selection, chosen)


def _refine(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.refine.phase import refine
    from tandem_rlvr.evaluation.sampled import Hardware

    check_environment("eval")
    target, machine = _target(arguments), Hardware(arguments.gpu_util, arguments.single_gpu)
    refine(target, _refinement(arguments, target, arguments.out), arguments.out, machine)
    print_result(arguments.out)


def _solo(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.sampled import Hardware, solo

    check_environment("eval")
    target, machine = _target(arguments), Hardware(arguments.gpu_util, arguments.single_gpu)
    solo(target, _selection(arguments, target, arguments.out), arguments.out, machine)
    print_result(arguments.out)


def _handoff(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.sampled import Hardware, handoff

    check_environment("eval")
    target, machine = _target(arguments), Hardware(arguments.gpu_util, arguments.single_gpu)
    selection = _selection(arguments, target, arguments.out, arguments.solo or arguments.out.with_name("solo.json"))
    team, *others = _teams(arguments, target)
    if others:
        raise TandemError("--out holds one junior's result. Name one with --junior, or use `tandem eval all`.")
    handoff(target, team, selection, arguments.out, machine, arguments.solo)
    print_result(arguments.out)


def _legibility(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.legibility import Limits, legibility
    from tandem_rlvr.evaluation.results import read_header
    from tandem_rlvr.evaluation.targets import juniors_of, run_of
    from tandem_rlvr.models.model import Model

    solo = read_header(arguments.solo, "solo")
    run, path = None if arguments.junior else run_of(solo), solo["provenance"].get("run")
    if path and not (run or arguments.junior):
        raise TandemError(f"The run that was at {path} is gone, so its junior is unknown. Give --junior.")
    junior, *others = [Model.find(arguments.junior)] if arguments.junior else juniors_of(run)
    if others:
        raise TandemError("The run had a pool of juniors. Name one with --junior, or use `tandem eval all`.")
    limits = Limits(arguments.gpu_util, arguments.max_batched_tokens, arguments.chunk)
    legibility(arguments.solo, junior, arguments.out, arguments.samples, limits, arguments.allow_vocab_mismatch)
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
    from tandem_rlvr.evaluation.sampled import Hardware

    check_environment("eval all")
    if not arguments.dry_run:
        require_dry_run(arguments, *["--json"] * arguments.json)
        evaluation, folder = _checked_phases(arguments)
        evaluation.run(folder, Hardware(arguments.gpu_util, arguments.single_gpu or read_variable("SINGLE_GPU", False)))
        return print(f"Compare arms: tandem report {shlex.quote(str(folder.parent))} --out report.html")
    assume_cards(arguments)
    with redirect_stdout(sys.stderr):  # a script may read the output, and a user's judge may print
        evaluation, _ = _checked_phases(arguments)
    hours, model = cost.gpu_hours(evaluation), evaluation.target.model
    verdict = f"Nothing stands in the way of evaluating {model.name} on {evaluation.selection.benchmarks}."
    verdict += f" If every response fills its budget, it takes about {hours:.1f} GPU-hours on H100s." if hours else ""
    print(json.dumps({"gpu_hours": hours}) if arguments.json else verdict)


def _checked_phases(arguments: argparse.Namespace) -> tuple["AllPhases", Path]:
    """Return the evaluation that the arguments ask for, and the folder for its results."""
    from tandem_rlvr.evaluation.all_phases import AllPhases, phases_for
    from tandem_rlvr.evaluation.folders import OF_VERDICTS, WITH_JUNIOR

    target = _target(arguments)
    folder = results_root() / (arguments.tag or target.tag)
    names_refinement = arguments.protocol or arguments.rounds or arguments.best_of_n or arguments.token_budget
    named = map(bool, (arguments.junior, names_refinement, arguments.verifier, arguments.labelled_steps))
    phases = phases_for(target, arguments.phases, *named)
    stored = folder / "solo.json", folder / "refine.json"
    selection = _selection(arguments, target, *stored)
    teams = _teams(arguments, target) if set(phases) & set(WITH_JUNIOR) else []
    refinement = _refinement(arguments, target, *stored) if "refine" in phases else None
    verifier = verdicts.verifier_of(arguments, target) if set(phases) & set(OF_VERDICTS) else None
    labelled = verdicts.labelled_of(arguments, target) if "first_error" in phases else []
    evaluation = AllPhases(
        target, phases, selection, teams, refinement, arguments.allow_vocab_mismatch, verifier, labelled
    )
    evaluation.check(folder)
    return evaluation, folder


def _regrade(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.evaluation.folders import files_of
    from tandem_rlvr.evaluation.regrade import regrade
    from tandem_rlvr.evaluation.verdicts.phase import follow_regraded

    paths = [arguments.path]
    if arguments.path.is_dir():
        paths = [path for phase in ("solo", "handoff", "refine") for path in files_of(arguments.path, phase)]
        if arguments.out or not paths:
            raise TandemError(
                f"A folder is regraded in place, and {arguments.path} must hold solo, handoff or refine results."
            )
    for path in paths:
        regrade(path, arguments.out or path)
        print_result(arguments.out or path)
        if path.name == "solo.json" and not arguments.out and (verified := path.with_name("verify.json")).exists():
            follow_regraded(path, verified)
            print_result(verified)
