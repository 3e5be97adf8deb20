import argparse
from typing import Any

ARMS = ("tandem_grpo", "vanilla_grpo", "kl_reg", "grpo_g16")
FLAGS = {
    "--dry-run": "print the resolved settings and the memory and disk that they need, and stop",
    "--drop-odd-rows": "leave out a problem file's odd rows instead of refusing it; also DROP_ODD_ROWS=1",
}


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "train", help="train one arm", description="Settings are environment variables; see docs/TRAINING.md."
    )
    parser.add_argument("arm", choices=ARMS)
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="append_const", const=flag, dest="flags", default=[], help=meaning)
    parser.add_argument("overrides", nargs=argparse.REMAINDER, metavar="KEY=VALUE", help="overrides of verl's settings")
    parser.set_defaults(run=_run, show_help=parser.print_help)


def _run(arguments: argparse.Namespace) -> None:
    given = [*arguments.flags, *arguments.overrides]  # argparse leaves options that follow the arm among the overrides
    if {"-h", "--help"} & set(given):
        return arguments.show_help()
    from tandem_rlvr.training import console, launch, supervisor

    overrides = [override for override in given if override not in FLAGS]
    overrides += ["tandem.drop_odd_rows=true"] if "--drop-odd-rows" in given else []
    if "--dry-run" in given:
        launch.dry_run(arguments.arm, overrides)
    else:
        supervisor.stop_on_signals()
        print(console.results(launch.train(arguments.arm, overrides)))
