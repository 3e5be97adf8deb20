"""`tandem bench`, which runs the benchmarks of a checkout. They are in benchmarks/, and not part of the package."""

import argparse
import os
import sys
from importlib import import_module
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import CHECKOUT, IN_CHECKOUT


def add_to(subcommands: Any) -> None:
    # With another prefix for flags, argparse hands on all that follows, --help included.
    parser = subcommands.add_parser(
        "bench", help="time each case beside its baseline", add_help=False, prefix_chars="+"
    )
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    if not IN_CHECKOUT:
        raise TandemError(
            "The benchmarks are not part of the installed package. Run this in a clone of the repository."
        )
    sys.path.append(str(CHECKOUT))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(CHECKOUT)])
    )  # for drivers
    import_module("benchmarks.commands").main(arguments.words)
