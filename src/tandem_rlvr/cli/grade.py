import argparse
from typing import Any


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("grade", help="grade JSON lines of a response with its gold, tests or instructions")
    parser.add_argument("file", metavar="FILE", help="or - for standard input")
    parser.add_argument("--encoding", metavar="NAME", help="if it is not found")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.tasks.reading.responses import grade_file

    grade_file(arguments.file, arguments.encoding)
