"""`tandem warm-up`, which teaches a model to write in Tango's steps."""

import argparse
import math
import shlex
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.locations import checkpoint_root, command
from tandem_rlvr.evaluation.flags import add_odd_rows_flag, count, drops_odd_rows, positive
from tandem_rlvr.training.warm_up.folder import WarmUpSettings


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "warm-up",
        help="teach a model to write in Tango's steps",
        description="Supervised, with verl's SFT trainer. Run it again to resume. See docs/TANGO.md.",
        epilog="Of the variables of training it reads only GPUS, TRAIN_GPUS, CHECK_FIT, CKPT_ROOT and DATA_ROOT.",
    )
    parser.add_argument("source", metavar="FILE", help="problems, with worked solutions unless there is a teacher")
    parser.add_argument("--model", required=True, help="the one to teach")
    parser.add_argument("--teacher", metavar="MODEL", help="writes the solutions, in place of the file's own")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: CKPT_ROOT/warm_up")
    for flag, kind, default in (
        ("--steps", positive, WarmUpSettings.steps),
        ("--batch", positive, WarmUpSettings.batch),
        ("--lr", float, WarmUpSettings.lr),
        ("--max-length", positive, WarmUpSettings.max_length),
        ("--seed", count, WarmUpSettings.seed),
        ("--save-every", positive, 100),
    ):
        parser.add_argument(flag, type=kind, default=default, help="default: %(default)s")
    add_odd_rows_flag(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.recipes.tango.format_warm_up import teach
    from tandem_rlvr.training.launch.supervisor import stop_on_signals

    if not 0 < arguments.lr < math.inf:
        raise TandemError(f"--lr={arguments.lr} must be above 0.")
    stop_on_signals()
    settings = WarmUpSettings(arguments.steps, arguments.batch, arguments.lr, arguments.max_length, arguments.seed)
    out = (arguments.out or checkpoint_root() / "warm_up").expanduser().absolute()
    further = arguments.teacher, arguments.save_every, drops_odd_rows(arguments)
    taught = teach(arguments.model, arguments.source, settings, out, *further)
    launch = command("bash train/tango.sh", "train tango")
    print(printable(f"The model is in {taught}. Train it with\n  POLICY_MODEL={shlex.quote(str(taught))} {launch}"))
