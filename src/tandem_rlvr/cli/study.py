"""`tandem study`, and `tandem miniature`, which runs one of the small built-in studies."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem_rlvr.cli.planning import add_gpu_flags, gpu_flags, require_dry_run
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import BUNDLE, checkpoint_root
from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.evaluation.flags import count, positive
from tandem_rlvr.evaluation.printing import print_table

if TYPE_CHECKING:
    from tandem_rlvr.studies.runner import Study


def add_to(subcommands: Any) -> None:
    study = subcommands.add_parser("study", help="train, evaluate and report arms x seeds x swept values")
    study.add_argument("file", type=Path, metavar="FILE.yaml", help="docs/STUDIES.md describes it")
    study.add_argument("--out", type=Path, metavar="DIR", help="default: CKPT_ROOT/FILE")
    only = study.add_mutually_exclusive_group()
    only.add_argument("--list", action="store_true", help="list its runs and which are done, and stop")
    only.add_argument("--dry-run", action="store_true", help="check every arm, print GPU-hours and disk, and stop")
    only.add_argument("--cell", metavar="NAME", help="train and evaluate that one alone")
    only.add_argument("--report", action="store_true", help="only write the page, tables and figures")
    only.add_argument(
        "--slurm", nargs="?", const="", metavar="OPTIONS", help="submit an array: --slurm='--time=8:00:00'"
    )
    add_gpu_flags(study)
    study.set_defaults(run=_study)

    miniature = subcommands.add_parser("miniature", help="run a recipe's small study on a CPU")
    miniature.add_argument(
        "name", nargs="?", choices=registry().SMALL_STUDIES, default="tandem", help="default: tandem"
    )
    miniature.add_argument("--out", type=Path, metavar="DIR", help="default: CKPT_ROOT/miniature, or miniature_NAME")
    miniature.add_argument("--seeds", type=count, nargs="+", help="default: the study's three")
    miniature.add_argument("--steps", type=positive, help="default: the study's")
    miniature.set_defaults(run=_miniature)


def open_study(file: Path, out: Path | None) -> "Study":
    from tandem_rlvr.studies.runner import Study
    from tandem_rlvr.studies.study_file import read_study

    file = file.expanduser().absolute()
    return Study(read_study(file), file.parent, (out or checkpoint_root() / file.stem).expanduser().absolute())


def _study(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.studies import forecast, slurm

    study = open_study(arguments.file, arguments.out)
    if not arguments.dry_run and arguments.slurm is None:
        require_dry_run(arguments)
    if arguments.list:
        print_table([[cell.name, cell.label, "done" if study.is_done(cell) else ""] for cell in study.cells])
    elif arguments.dry_run:
        if study.spec.prepare:  # the arms are checked against what it makes
            study.prepare()
        forecast.print_forecast(study.check(gpu_flags(arguments)), study.folder)
    elif arguments.cell:
        cells = {cell.name: cell for cell in study.cells}
        if arguments.cell not in cells:
            raise TandemError(f"The study has no run {arguments.cell}. --list names them.")
        if not study.is_prepared:
            study.prepare()
        study.run_cell(cells[arguments.cell])
    elif arguments.report:
        study.report()
    elif arguments.slurm is not None:
        if waiting := next((cell for cell in study.cells if cell.needs), None):
            raise TandemError(
                f"{waiting.arm} needs a run of {waiting.needs[0]}, and an array's jobs wait for none. Use --cell."
            )
        if arguments.gpu_count is not None:
            raise TandemError("Under --slurm the number of GPUs is sbatch's. Give --slurm='--gpus-per-node=N'.")
        slurm.submit(study, arguments.file.expanduser().absolute(), shlex.split(arguments.slurm), gpu_flags(arguments))
    else:
        study.run()


def _miniature(arguments: argparse.Namespace) -> None:
    name, summary = registry().SMALL_STUDIES[arguments.name]
    file = BUNDLE / f"studies/{name}.yaml"
    study = open_study(file, arguments.out)
    spec = study.spec
    spec.seeds = arguments.seeds or spec.seeds
    if arguments.steps and any("TOTAL_STEPS" in arm.train for arm in spec.arms.values()):
        raise TandemError(f"--steps cannot serve arms of different lengths. Edit a copy of {file} for `tandem study`.")
    spec.train |= {"TOTAL_STEPS": str(arguments.steps)} if arguments.steps else {}
    study = replace(study, spec=spec)  # which lists its runs anew
    print(registered(summary)(study.run(), study.folder))
