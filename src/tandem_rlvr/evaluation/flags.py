"""The command-line flags that evaluations share. A recipe's own evaluations and the `tandem` command add them."""

import argparse
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.schedules import ALL_SCHEDULES, FIRST_WRITERS, WHOLE_TURNS, Schedule
from tandem_rlvr.engines.choice import ENGINES
from tandem_rlvr.evaluation import protocol

MODEL_HELP = "a Hub id[@REVISION], a checkpoint, or a run folder (its best step); default: the latest run"
JUNIOR_HELP = "a model, MODEL@URL or person, if the phase takes it. Default: the run's, else this hardware's base model"
DECODING = {"temperature": float, "top_p": float, "top_k": int}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, as {text} is")
    return int(text)


def add_sampling(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose the problems, and how responses to them are sampled."""
    or_own = ", or the evaluation's own"
    parser.add_argument("--benchmarks", metavar="NAME_OR_FILE,...", help="default: the paper's, or a cpu run's task")
    parser.add_argument("--examples-from", type=Path, metavar="RUN", help="use that run's worked examples")
    parser.add_argument("--unseen-by", metavar="RUN,...", help="also leave out the problems that these runs have seen")
    parser.add_argument("--keep-overlap", action="store_true", help="score seen problems too; also KEEP_OVERLAP=1")
    add_thinking_flag(parser)
    parser.add_argument("--n", type=positive, help=f"samples for each problem; default: {protocol.SAMPLES}{or_own}")
    add_limits(parser)
    for name, kind in DECODING.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=kind, help=f"default: {getattr(protocol.SAMPLING, name)}{or_own}"
        )
    parser.add_argument(
        "--max-tokens", type=positive, help=f"default: {protocol.SAMPLING.max_tokens}, or the task's own"
    )
    parser.add_argument("--seed", type=int, default=protocol.SEED)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=count, default=0, help="the first so many problems of all; 0 for all")
    parser.add_argument("--limit-per-benchmark", type=count, default=0, help="the first so many of each")
    add_odd_rows_flag(parser)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu-util", type=float, help="an engine's share of its GPU; default 0.85, or 0.42 if shared")
    parser.add_argument("--single-gpu", action="store_true", help="use only the first GPU")


def add_junior(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junior", help=JUNIOR_HELP)
    parser.add_argument("--allow-vocab-mismatch", action="store_true", help="if only some tokens' names differ")


def add_endpoint_load(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--requests-at-once", type=positive, default=16, help="to a junior's endpoint")


def add_team_arguments(parser: argparse.ArgumentParser) -> None:
    default = Schedule()
    parser.add_argument(
        "--schedule", help=f"{', '.join(ALL_SCHEDULES)} or FILE.py:NAME; default: {default.name}, or turn in an RL_ENV"
    )
    parser.add_argument("--first-writer", choices=FIRST_WRITERS, help="also FIRST_WRITER; default: the schedule's own")
    parser.add_argument(
        "--senior-probability", type=float, default=default.senior_probability, help="word, bernoulli, turn"
    )
    parser.add_argument("--max-gap-tokens", type=positive, default=default.max_gap_tokens, help="word")
    parser.add_argument("--chunk-size", type=positive, default=default.chunk_size, help="chunk")
    parser.add_argument("--engine", choices=ENGINES, default="auto")


def add_thinking_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "the model's thinking mode; also THINKING. Default: as its run was trained, else off"
    parser.add_argument("--thinking", action=argparse.BooleanOptionalAction, help=meaning)


def thinking_asked(arguments: argparse.Namespace) -> bool | None:
    return read_variable("THINKING") if arguments.thinking is None else arguments.thinking


def add_odd_rows_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--drop-odd-rows",
        action="store_true",
        help="leave out a problem file's odd rows instead of refusing it; also DROP_ODD_ROWS=1",
    )


def drops_odd_rows(arguments: argparse.Namespace) -> bool:
    return arguments.drop_odd_rows or read_variable("DROP_ODD_ROWS", False)


def schedule_of(arguments: argparse.Namespace, has_environment: bool = False) -> Schedule:
    if arguments.schedule == WHOLE_TURNS and not has_environment:
        raise TandemError(
            "The schedule turn hands over between the assistant's turns, and without RL_ENV there is one."
        )
    schedule = Schedule(
        arguments.schedule or (WHOLE_TURNS if has_environment else Schedule.name),
        arguments.senior_probability,
        arguments.max_gap_tokens,
        arguments.chunk_size,
        arguments.first_writer or read_variable("FIRST_WRITER"),
    )
    for name in schedule.idle_fields:
        if getattr(schedule, name) != getattr(Schedule(), name):
            note(f"the {schedule.name} schedule has no use for --{name.replace('_', '-')}.")
    return schedule
