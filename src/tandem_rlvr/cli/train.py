import argparse
from typing import Any

from tandem_rlvr.core.variables import help_for
from tandem_rlvr.recipes import BUILT_IN

FLAGS = {
    "--dry-run": "run every check that loads no weights, print the settings and what they need, and stop",
    "--drop-odd-rows": "leave out a problem file's odd rows instead of refusing it; also DROP_ODD_ROWS=1",
}


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "train",
        help="train with a recipe",
        description="docs/TRAINING.md gives each setting's default.",
        epilog=help_for("train"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("arm", metavar="RECIPE", help=f"{', '.join(BUILT_IN)}, or your own FILE.py")
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="append_const", const=flag, dest="flags", default=[], help=meaning)
    parser.add_argument("overrides", nargs=argparse.REMAINDER, metavar="KEY=VALUE", help="overrides of verl's settings")
    parser.set_defaults(run=_run, show_help=parser.print_help)


def _run(arguments: argparse.Namespace) -> None:
    given = [*arguments.flags, *arguments.overrides]  # argparse leaves options that follow the arm among the overrides
    if {"-h", "--help"} & set(given):
        return arguments.show_help()
    from tandem_rlvr.training.launch import launcher, supervisor
    from tandem_rlvr.training.progress import console

    overrides = [override for override in given if override not in FLAGS]
    overrides += ["tandem.drop_odd_rows=true"] if "--drop-odd-rows" in given else []
    if "--dry-run" in given:
        launcher.dry_run(arguments.arm, overrides)
    else:
        supervisor.stop_on_signals()
        print(console.results(launcher.train(arguments.arm, overrides)))
