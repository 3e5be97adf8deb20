import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import results_root
from tandem_rlvr.core.registry import registry
from tandem_rlvr.studies.smoke.cases import STAGES

SMOKE = "Checks every engine against Transformers, then trains for two steps with the variables that you have set."


def add_to(subcommands: Any) -> None:
    setup = subcommands.add_parser("setup", help="install this hardware's vLLM into this environment, and patch it")
    setup.set_defaults(run=_setup)
    smoke = subcommands.add_parser("smoke", help="try on this machine all that a study will need", description=SMOKE)
    smoke.add_argument("--arm", default=registry().HEADLINE, help="the recipe to try, by name or as FILE.py")
    smoke.add_argument("--quick", action="store_true", help="the engines only, which needs no download")
    meaning = f"in place of that, the fuller check that downloads nothing: {', '.join(STAGES)}, or by default all"
    smoke.add_argument("--stages", nargs="*", choices=STAGES, metavar="STAGE", help=meaning)
    meaning = "the report; default: smoke.txt or stages.txt in RESULTS_ROOT"
    smoke.add_argument("--out", type=Path, metavar="FILE", help=meaning)
    smoke.set_defaults(run=_smoke)


def _setup(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.stack.install import install

    install()


def _smoke(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies.smoke.checklist import check_stages, smoke
    from tandem_rlvr.training.launch import supervisor

    supervisor.stop_on_signals()
    if arguments.stages is None:
        smoke(arguments.arm, arguments.quick, arguments.out or results_root() / "smoke.txt")
    elif arguments.quick or arguments.arm != registry().HEADLINE:
        raise TandemError("--stages has runs of its own, so it takes neither --arm nor --quick.")
    else:
        stages = [stage for stage in STAGES if stage in (arguments.stages or STAGES)]
        check_stages(stages, arguments.out or results_root() / "stages.txt")
