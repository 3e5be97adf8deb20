import argparse
from typing import Any

from tandem_rlvr.cli.planning import add_gpu_flags, assume_gpus, require_dry_run
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.variables import help_for, help_table
from tandem_rlvr.evaluation.flags import add_odd_rows_flag


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "train",
        help="train with a recipe",
        description="docs/TRAINING.md gives each setting's default.",
        epilog=help_for("train"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "arm", metavar="RECIPE", help=f"{', '.join(registry().BUILT_IN)}, or your own FILE.py or folder"
    )
    _add_flags(parser)
    parser.add_argument("overrides", nargs=argparse.REMAINDER, metavar="KEY=VALUE", help="overrides of verl's settings")
    parser.set_defaults(run=_run, show_help=parser.print_help)


def _add_flags(parser: argparse.ArgumentParser) -> None:
    meaning = "run every check that loads no weights, print what the run needs, and stop"
    parser.add_argument("--dry-run", action="store_true", help=meaning)
    for output, meaning in (("settings", "also print every setting, as YAML"), ("json", "print it all as JSON")):
        parser.add_argument(
            f"--{output}", action="store_const", const=output, dest="output", help=f"dry run: {meaning}"
        )
    add_gpu_flags(parser)
    add_odd_rows_flag(parser)


def _run(arguments: argparse.Namespace) -> None:
    if {"-h", "--help"} & set(arguments.overrides):
        from tandem_rlvr.sampling.loading import find_recipe
        from tandem_rlvr.training.config.recipe_defaults import help_for_recipe

        own = help_for_recipe(find_recipe(arguments.arm))
        arguments.show_help()
        return print("\n" + help_table(f"options and roles of {arguments.arm}", own))
    # argparse leaves the flags that follow the recipe among the overrides.
    _add_flags(later_flags := argparse.ArgumentParser(prog="tandem train", add_help=False, allow_abbrev=False))
    _, overrides = later_flags.parse_known_args(arguments.overrides, arguments)
    from tandem_rlvr.training.launch import launcher, supervisor
    from tandem_rlvr.training.progress import console

    overrides += ["tandem.drop_odd_rows=true"] if arguments.drop_odd_rows else []
    if arguments.dry_run:
        assume_gpus(arguments)
        launcher.dry_run(arguments.arm, overrides, arguments.output or "summary")
    else:
        require_dry_run(arguments, *([f"--{arguments.output}"] if arguments.output else []))
        supervisor.stop_on_signals()
        print(console.results(launcher.train(arguments.arm, overrides)))
