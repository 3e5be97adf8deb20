"""The `tandem` command. Each subcommand imports its heavy parts only when it runs."""

import argparse
import gc
import io
import os
import subprocess
import sys
from collections.abc import Sequence

from tandem_rlvr.cli import bench, data, evaluate, fetch, grade, report, rollout, stack, study, train
from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.locations import CHECKOUT, IN_CHECKOUT
from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.stack.environment import NO_TELEMETRY

COMMANDS = (train, rollout, evaluate, report, study, fetch, data, grade, bench, stack)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="tandem", description="Tandem RLVR: train, evaluate and compare.")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (*COMMANDS, *map(registered, registry().COMMANDS)):
        command.add_to(subcommands)
    gc.set_threshold(200_000, 20, 20)  # see stack/startup/sitecustomize.py
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character of the user's text
    try:
        _load_site_settings()
        os.environ.update(NO_TELEMETRY)
        parsed = parser.parse_args(arguments)
        parsed.run(parsed)
    except (TandemError, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
    except KeyboardInterrupt:
        print("\nerror: Interrupted by Ctrl-C.", file=sys.stderr)
        sys.exit(130)


def _load_site_settings() -> None:
    """Load the variables of train/env.sh, by the same shell code as the launchers, so that they apply to
    `tandem` too.
    """
    if IN_CHECKOUT and (CHECKOUT / "train/env.sh").exists():
        script = 'set -e; source "$0" >&2; env -0'
        result = subprocess.run(["bash", "-c", script, str(CHECKOUT / "env/common.sh")], stdout=subprocess.PIPE)
        if result.returncode:
            raise TandemError(f"{CHECKOUT / 'train/env.sh'} failed; its error is above.")
        os.environb.update(entry.split(b"=", 1) for entry in result.stdout.split(b"\0") if entry)  # type: ignore[misc]
