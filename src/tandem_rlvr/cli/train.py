import argparse
from typing import Any

ARMS = ("tandem_grpo", "vanilla_grpo", "kl_reg", "grpo_g16")


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "train", help="train one arm", description="Settings are environment variables; see docs/TRAINING.md."
    )
    parser.add_argument("arm", choices=ARMS)
    parser.add_argument("--dry-run", action="store_true", help="print the resolved settings and stop")
    parser.add_argument("overrides", nargs=argparse.REMAINDER, metavar="KEY=VALUE", help="overrides of verl's settings")
    parser.set_defaults(run=_run, show_help=parser.print_help)


def _run(arguments: argparse.Namespace) -> None:
    # argparse leaves options that follow the arm among the overrides.
    if {"-h", "--help"} & set(arguments.overrides):
        return arguments.show_help()
    from tandem_rlvr.training import console, launch, supervisor

    overrides = [override for override in arguments.overrides if override != "--dry-run"]
    if arguments.dry_run or overrides != arguments.overrides:
        launch.dry_run(arguments.arm, overrides)
    else:
        supervisor.stop_on_signals()
        print(console.results(launch.train(arguments.arm, overrides)))
