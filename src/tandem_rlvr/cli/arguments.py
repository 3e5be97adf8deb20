"""Argument types and groups that several subcommands share."""

import argparse

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.schedules import FIRST_WRITERS, SCHEDULES, Schedule
from tandem_rlvr.engines.choice import ENGINES
from tandem_rlvr.stack import hardware, versions

PLENTY_OF_CARDS = 1024


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, as {text} is")
    return int(text)


def add_card_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags with which a command that only plans is told of the cards that will run it."""
    parser.add_argument("--gpu-memory", type=positive, metavar="GB", help="plan for cards of this size")
    parser.add_argument("--gpu-count", type=count, metavar="N", help="plan for so many; 0 for as many as it needs")


def card_flags(arguments: argparse.Namespace) -> list[str]:
    """Return those flags as they were given, to pass them on to another command."""
    given = {"--gpu-memory": arguments.gpu_memory, "--gpu-count": arguments.gpu_count}
    return [word for flag, value in given.items() if value is not None for word in (flag, str(value))]


def assume_cards(arguments: argparse.Namespace) -> None:
    """Plan for the cards that the flags describe. A login node that is set up for GPUs plans for 80 GB without them."""
    if read_variable("TANDEM_DEVICE") == "cpu" or read_variable("PROFILE") == "cpu":
        if card_flags(arguments):
            note(f"{card_flags(arguments)[0]} has no use, as TANDEM_DEVICE or PROFILE is cpu.")
        return
    is_set_up_for_gpus = read_variable("TANDEM_DEVICE") == "gpu" or versions.vllm_device() == "gpu"
    here = hardware.working_gpus()
    if card_flags(arguments) or (is_set_up_for_gpus and not here):
        named = len(read_variable("GPUS").split(",")) if read_variable("GPUS") else 0
        cards = arguments.gpu_count or named or (len(here) if arguments.gpu_count is None else 0) or PLENTY_OF_CARDS
        hardware.assume_cards(cards * [hardware.assumed_card(arguments.gpu_memory or 80)])


def require_dry_run(arguments: argparse.Namespace, *given_flags: str) -> None:
    """Refuse flags that only a dry run reads, so that a slip does not start a real run."""
    if flags := [*card_flags(arguments), *given_flags]:
        raise TandemError(f"{flags[0]} goes with --dry-run.")


def add_team_arguments(parser: argparse.ArgumentParser) -> None:
    default = Schedule()
    parser.add_argument("--schedule", default=default.name, help=f"{', '.join(SCHEDULES)} or FILE.py:NAME")
    parser.add_argument("--first-writer", choices=FIRST_WRITERS, help="also FIRST_WRITER; default: the schedule's own")
    parser.add_argument("--senior-probability", type=float, default=default.senior_probability, help="word, bernoulli")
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


def schedule_of(arguments: argparse.Namespace) -> Schedule:
    schedule = Schedule(
        arguments.schedule,
        arguments.senior_probability,
        arguments.max_gap_tokens,
        arguments.chunk_size,
        arguments.first_writer or read_variable("FIRST_WRITER"),
    )
    for name in schedule.idle_fields:
        if getattr(schedule, name) != getattr(Schedule(), name):
            note(f"the {schedule.name} schedule has no use for --{name.replace('_', '-')}.")
    return schedule
