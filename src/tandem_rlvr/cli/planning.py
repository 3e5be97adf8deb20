"""The flags with which a command that only plans is told of the GPUs that will run it."""

import argparse

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation.flags import count, positive
from tandem_rlvr.stack import hardware, versions

PLENTY_OF_GPUS = 1024


def add_gpu_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags with which a command that only plans is told of the GPUs that will run it."""
    parser.add_argument("--gpu-memory", type=positive, metavar="GB", help="plan for GPUs of this size")
    parser.add_argument("--gpu-count", type=count, metavar="N", help="plan for so many; 0 for as many as it needs")


def gpu_flags(arguments: argparse.Namespace) -> list[str]:
    """Return those flags as they were given, to pass them on to another command."""
    given = {"--gpu-memory": arguments.gpu_memory, "--gpu-count": arguments.gpu_count}
    return [word for flag, value in given.items() if value is not None for word in (flag, str(value))]


def assume_gpus(arguments: argparse.Namespace) -> None:
    """Plan for the GPUs that the flags describe. A login node that is set up for GPUs plans for 80 GB without them."""
    if read_variable("TANDEM_DEVICE") == "cpu" or read_variable("PROFILE") == "cpu":
        if gpu_flags(arguments):
            note(f"{gpu_flags(arguments)[0]} has no use, as TANDEM_DEVICE or PROFILE is cpu.")
        return
    is_set_up_for_gpus = read_variable("TANDEM_DEVICE") == "gpu" or versions.vllm_device() == "gpu"
    here = hardware.working_gpus()
    if gpu_flags(arguments) or (is_set_up_for_gpus and not here):
        named = len(read_variable("GPUS").split(",")) if read_variable("GPUS") else 0
        gpus = arguments.gpu_count or named or (len(here) if arguments.gpu_count is None else 0) or PLENTY_OF_GPUS
        hardware.assume_gpus(gpus * [hardware.assumed_gpu(arguments.gpu_memory or 80)])


def require_dry_run(arguments: argparse.Namespace, *given_flags: str) -> None:
    """Refuse flags that only a dry run reads, so that a slip does not start a real run."""
    if flags := [*gpu_flags(arguments), *given_flags]:
        raise TandemError(f"{flags[0]} goes with --dry-run.")
