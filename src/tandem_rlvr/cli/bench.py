import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.cli.arguments import count, positive
from tandem_rlvr.core.files import require_no_input


def add_to(subcommands: Any) -> None:
    kinds = subcommands.add_parser("bench", help="time each case beside its baseline").add_subparsers(required=True)
    rollout = kinds.add_parser("rollout", help="the relay and paired engines against one model alone")
    rollout.add_argument("--model", help="default: this hardware's base model")
    rollout.add_argument("--rollouts", type=positive, default=32)
    rollout.add_argument("--tokens", type=positive, default=256)
    rollout.set_defaults(run=_rollout)
    step = kinds.add_parser("step", help="a training step of the cpu profile against the control's and stock verl's")
    recipes = ["tandem_grpo", "long_responses", "coverrl", "stv", "tango"]
    step.add_argument("--recipes", nargs="+", choices=recipes, default=recipes, help="default: all")
    step.set_defaults(run=_step)
    card = kinds.add_parser("card", help="a step of decoding on a GPU, alone and as a pair, in plain torch")
    card.set_defaults(run=_card)
    grade = kinds.add_parser("grade", help="the grader against stock math-verify")
    grade.add_argument("file", type=Path, metavar="FILE", help="JSON lines of response and gold")
    grade.set_defaults(run=_grade)
    code = kinds.add_parser("code", help="the judge of programs against verl's prime_code")
    code.add_argument("--programs", type=positive, default=100)
    code.add_argument("--endurance", type=count, default=20_000, metavar="PROGRAMS", help="over which to watch memory")
    code.set_defaults(run=_code)
    startup = kinds.add_parser("startup", help="the time to the default run's first step against another checkout's")
    startup.add_argument("other", type=Path, metavar="CHECKOUT")
    startup.set_defaults(run=_startup)
    for parser in (rollout, step, card, grade, code, startup):
        parser.add_argument("--out", required=True, type=Path, metavar="FILE")
        parser.add_argument("--repeats", type=positive, default=3)


def _rollout(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.models.model import Model, base_model
    from tandem_rlvr.studies.bench.rollout import bench_rollout

    model = Model.find(arguments.model or base_model())
    require_no_input(arguments.out, [model.folder])
    bench_rollout(model, arguments.rollouts, arguments.tokens, arguments.repeats, arguments.out)


def _step(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.bench.step import bench_step

    bench_step(arguments.recipes, arguments.repeats, arguments.out)


def _card(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.bench.card import bench_card

    bench_card(arguments.repeats, arguments.out)


def _grade(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.bench.grade import bench_grade

    bench_grade(arguments.file, arguments.repeats, arguments.out)


def _code(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.bench.code import bench_code

    bench_code(arguments.programs, arguments.endurance, arguments.repeats, arguments.out)


def _startup(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.bench.startup import bench_startup

    bench_startup(arguments.other, arguments.repeats, arguments.out)
