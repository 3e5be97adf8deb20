import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.cli.arguments import count, positive
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.core.stray_variables import REFUSED


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("miniature", help="run the small study of docs/RESULTS.md on a CPU")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: CKPT_ROOT/miniature")
    parser.add_argument("--seeds", type=count, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=positive, default=30)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.core import variables
    from tandem_rlvr.studies.miniature.study import run_study

    if len(set(arguments.seeds)) < len(arguments.seeds):
        raise TandemError("--seeds names a seed twice.")
    folder = (arguments.out or checkpoint_root() / "miniature").absolute()
    others = [*variables.VARIABLES, *REFUSED]
    run_study(folder, arguments.seeds, arguments.steps, others)
