"""The commands of `tandem bench`."""

import argparse
from pathlib import Path

from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.evaluation.flags import count, positive

UNEQUAL_PAIRS = {
    "cpu": ("HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpu": ("Qwen/Qwen3-4B", "Qwen/Qwen3-1.7B"),
}


def main(words: list[str]) -> None:
    command = argparse.ArgumentParser(prog="tandem bench", description="Time each case beside its baseline.")
    kinds = command.add_subparsers(required=True)
    rollout = kinds.add_parser("rollout", help="the relay and paired engines against one model alone")
    rollout.add_argument("--model", help="default: this hardware's base model")
    rollout.add_argument("--rollouts", type=positive, default=32)
    rollout.add_argument("--tokens", type=positive, default=256)
    rollout.add_argument("--unequal", nargs=2, metavar=("SENIOR", "JUNIOR"), help="default: a pair for this hardware")
    parts = ["host", "engines", "turns", "unequal"]
    rollout.add_argument(
        "--parts", nargs="+", choices=parts, help="default: all, but with --model alone no unequal pair"
    )
    rollout.set_defaults(run=_rollout)
    step = kinds.add_parser("step", help="a training step of the cpu profile against the control's and stock verl's")
    recipes = ["tandem_grpo", "long_responses", "coverrl", "stv", "tango"]
    step.add_argument("--recipes", nargs="+", choices=recipes, default=recipes, help="default: all")
    step.set_defaults(run=_step)
    gpu = kinds.add_parser("card", help="a step of decoding on a GPU, alone and as a pair, in plain torch")
    gpu.set_defaults(run=_gpu)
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
    study = kinds.add_parser("study", help="the time of the miniature study against another checkout's")
    study.add_argument("other", type=Path, metavar="CHECKOUT")
    study.add_argument("--seeds", type=count, nargs="+", default=[4], help="default: the first of the study's three")
    study.set_defaults(run=_study)
    curriculum = kinds.add_parser("curriculum", help="rollouts for each mixed group, against dynamic sampling")
    curriculum.add_argument("--problems", type=positive, default=128)
    curriculum.add_argument("--steps", type=positive, default=24)
    curriculum.set_defaults(run=_curriculum)
    for parser in (rollout, step, gpu, grade, code, startup, study, curriculum):
        parser.add_argument("--out", required=True, type=Path, metavar="FILE")
        parser.add_argument("--repeats", type=positive, default=3)
    arguments = command.parse_args(words)
    arguments.run(arguments)


def _rollout(arguments: argparse.Namespace) -> None:
    from benchmarks.rollout import bench_rollout
    from tandem_rlvr.models.model import Model, base_model
    from tandem_rlvr.stack.hardware import device

    model = Model.find(arguments.model or base_model())
    has_unequal_pair = arguments.unequal or not arguments.model
    parts = arguments.parts or ["host", "engines", "turns", *(["unequal"] if has_unequal_pair else [])]
    names = (arguments.unequal or UNEQUAL_PAIRS[device()]) if "unequal" in parts else ()
    unequal = [Model.find(name) for name in names]
    require_no_input(arguments.out, [each.folder for each in (model, *unequal)])
    bench_rollout(model, unequal, arguments.rollouts, arguments.tokens, arguments.repeats, arguments.out, parts)


def _step(arguments: argparse.Namespace) -> None:
    from benchmarks.step import bench_step

    bench_step(arguments.recipes, arguments.repeats, arguments.out)


def _gpu(arguments: argparse.Namespace) -> None:
    from benchmarks.card import bench_card

    bench_card(arguments.repeats, arguments.out)


def _grade(arguments: argparse.Namespace) -> None:
    from benchmarks.grade import bench_grade

    bench_grade(arguments.file, arguments.repeats, arguments.out)


def _code(arguments: argparse.Namespace) -> None:
    from benchmarks.code import bench_code

    bench_code(arguments.programs, arguments.endurance, arguments.repeats, arguments.out)


def _startup(arguments: argparse.Namespace) -> None:
    from benchmarks.startup import bench_startup

    bench_startup(arguments.other, arguments.repeats, arguments.out)


def _study(arguments: argparse.Namespace) -> None:
    from benchmarks.study import bench_study

    bench_study(arguments.other.expanduser().absolute(), arguments.seeds, arguments.repeats, arguments.out)


def _curriculum(arguments: argparse.Namespace) -> None:
    from benchmarks.curriculum import bench_curriculum

    bench_curriculum(arguments.problems, arguments.steps, arguments.repeats, arguments.out)
