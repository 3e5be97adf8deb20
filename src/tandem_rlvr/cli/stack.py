import argparse
from typing import Any


def add_to(subcommands: Any) -> None:
    setup = subcommands.add_parser("setup", help="install this hardware's vLLM into this environment, and patch it")
    setup.set_defaults(run=_setup)
    smoke = subcommands.add_parser("smoke", help="check the installation by co-generating on this hardware")
    smoke.set_defaults(run=_smoke)


def _setup(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.stack.install import install

    install()


def _smoke(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.smoke import smoke

    smoke()
