import argparse
from typing import Any

from tandem_rlvr.core.variables import read_variable


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "grade",
        help="grade JSON lines of a response with its gold, tests or instructions",
        epilog="With TASK=FILE.py:NAME, your own task grades them.",
    )
    parser.add_argument("file", metavar="FILE", help="or - for standard input")
    parser.add_argument("--encoding", metavar="NAME", help="if it is not found")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.data.reading.graded_lines import grade_file
    from tandem_rlvr.tasks.task import load_task

    grade_file(arguments.file, arguments.encoding, load_task(read_variable("TASK")))
