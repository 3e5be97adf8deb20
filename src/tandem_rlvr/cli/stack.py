import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.cli.train import ARMS
from tandem_rlvr.locations import results_root

SMOKE = "Checks every engine against Transformers, then trains for two steps with the variables that you have set."


def add_to(subcommands: Any) -> None:
    setup = subcommands.add_parser("setup", help="install this hardware's vLLM into this environment, and patch it")
    setup.set_defaults(run=_setup)
    smoke = subcommands.add_parser("smoke", help="try on this machine all that a study will need", description=SMOKE)
    smoke.add_argument("--arm", choices=ARMS, default=ARMS[0], help="the one to try")
    smoke.add_argument("--quick", action="store_true", help="the engines only, which needs no download")
    smoke.add_argument("--out", type=Path, metavar="FILE", help="the report; default: RESULTS_ROOT/smoke.txt")
    smoke.set_defaults(run=_smoke)


def _setup(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.stack.install import install

    install()


def _smoke(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.smoke.checklist import smoke
    from tandem_rlvr.training import supervisor

    supervisor.stop_on_signals()
    smoke(arguments.arm, arguments.quick, arguments.out or results_root() / "smoke.txt")
