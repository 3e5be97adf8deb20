"""Starting training and evaluation as a user does, with none of the user's own settings, on one GPU or the CPU."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import CHECKOUT, IN_CHECKOUT
from tandem_rlvr.core.stray_variables import REFUSED
from tandem_rlvr.core.variables import VARIABLES
from tandem_rlvr.runs.folder import RunFolder

OF_THE_STAGES = ("TANDEM_DEVICE", "GPUS", "GPU_CACHE_MB")  # which stages.py sets for a case
SMALL_SHARE = 0.2  # of the GPU, for the engines of a tiny model


@dataclass(frozen=True)
class FrontDoor:
    """Runs the launchers, with all their runs, data and results in `folder`."""

    folder: Path

    def run_of(self, recipe: str) -> RunFolder:
        return RunFolder(self.folder / "checkpoints" / recipe)

    def start_training(self, recipe: str, variables: Mapping[str, object], *arguments: str) -> "subprocess.Popen[str]":
        return self._start(f"train/{recipe}.sh", ["train", recipe], variables, arguments)

    def train(self, recipe: str, variables: Mapping[str, object], *arguments: str) -> str:
        """Run the recipe's launcher to its end, and return what it printed."""
        return printed_by(self.start_training(recipe, variables, *arguments))

    def evaluate(self, variables: Mapping[str, object]) -> Path:
        """Run `eval/run_all.sh`, and return the folder of its results. As in a study, a name may also be a flag."""
        flags = [f"{name}={value}" for name, value in variables.items() if name.startswith("--")]
        others = {name: value for name, value in variables.items() if not name.startswith("--")}
        printed_by(self._start("eval/run_all.sh", ["eval", "all"], others | {"TAG": "checked"}, flags))
        return self.folder / "results/checked"

    def _start(
        self, script: str, subcommand: Sequence[str], variables: Mapping[str, object], arguments: Sequence[str]
    ) -> "subprocess.Popen[str]":
        blank = {name: "" for name in (*VARIABLES, *REFUSED) if name not in OF_THE_STAGES}  # which overrules env.sh too
        places = {"CKPT_ROOT": "checkpoints", "DATA_ROOT": "data", "RESULTS_ROOT": "results"}
        own: dict[str, object] = {name: self.folder / place for name, place in places.items()}
        own |= {"TANDEM_ENV_BIN": Path(sys.executable).parent, "WANDB_MODE": "disabled", "HF_HUB_OFFLINE": 1}
        own |= {"SLURM_JOB_END_TIME": ""}  # or a job's limit would add saves
        environment = os.environ | blank | {name: str(value) for name, value in {**own, **variables}.items()}
        away_from_checkout = [sys.executable, "-P", "-m", "tandem_rlvr", *subcommand]
        command = ["bash", str(CHECKOUT / script)] if IN_CHECKOUT else away_from_checkout
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, *arguments], env=environment, stdout=pipe, stderr=pipe, text=True)


def printed_by(process: "subprocess.Popen[str]") -> str:
    """Wait for a command, and return its output. If it fails, raise its own error."""
    output, errors = process.communicate()
    print(output, errors, sep="", flush=True)  # into the case's log
    if process.returncode:
        cause = errors.rpartition("error: ")[2].strip()
        raise TandemError(cause[-1000:] or f"The command ended with status {process.returncode}.")
    return output
