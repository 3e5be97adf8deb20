import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.recipes import CONTROL


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("report", help="compare runs and results on one HTML page")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="results, a run, or a folder of those")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.html")
    parser.add_argument("--baseline", metavar="DIR", help=f"default: the {CONTROL} arm, else the first")
    parser.add_argument("--figures", type=Path, metavar="DIR", help="also save each figure there, as PDF and PNG")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.report.page import report

    if arguments.out.suffix not in (".html", ".htm"):
        raise TandemError(f"--out {arguments.out} must end in .html.")
    report(arguments.folders, arguments.out, arguments.baseline, arguments.figures)
