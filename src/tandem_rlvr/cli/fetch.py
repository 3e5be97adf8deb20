"""`tandem fetch`, which prepares a run, a study or an evaluation for machines that have no network."""

import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.cli.evaluate import parser_of_eval
from tandem_rlvr.cli.planning import add_gpu_flags, assume_gpus, gpu_flags
from tandem_rlvr.cli.study import open_study
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry

DESCRIPTION = (
    "Downloads the models and builds the data sets that training and evaluation will need. Give it the variables and "
    "overrides of the run, and those of eval/run_all.sh."
)


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("fetch", help="download all that a run or a study needs", description=DESCRIPTION)
    meaning = (
        f"{', '.join(registry().BUILT_IN)}, your own FILE.py, a study's FILE.yaml, or eval for an evaluation alone"
    )
    parser.add_argument("what", metavar="RECIPE|STUDY", help=meaning)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a recipe's overrides of verl's settings")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a study's folder; default: CKPT_ROOT/FILE")
    add_gpu_flags(parser)
    parser.set_defaults(run=_fetch)


def _fetch(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies import fetching

    is_study = arguments.what.lower().endswith((".yaml", ".yml"))
    if arguments.overrides and (is_study or arguments.what == "eval"):
        raise TandemError(f"{arguments.overrides[0]} is an override of training's, which only a recipe takes.")
    if is_study:
        study = open_study(Path(arguments.what), arguments.out)
        study.prepare()
        study.check(gpu_flags(arguments), fetches=True)
        print("The study now needs no network.")
        return
    assume_gpus(arguments)
    evaluation = parser_of_eval().parse_args(["all"])  # which has what the variables ask for
    if arguments.what == "eval":
        fetching.fetch_evaluation(evaluation)
    else:
        fetching.fetch_run(arguments.what, arguments.overrides, evaluation)
