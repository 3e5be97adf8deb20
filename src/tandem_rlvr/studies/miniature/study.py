"""Running the study through `tandem train`, `tandem eval all` and `tandem report`, each of which resumes by itself."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import exclusive, require_unused
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.stack import environment
from tandem_rlvr.studies.miniature import summary, task
from tandem_rlvr.tasks.reading.parquet import write_parquet

ARMS = {
    "grpo": ("vanilla_grpo", {}),
    "tandem": ("tandem_grpo", {"SCHEDULE": "word"}),
    "random": ("tandem_grpo", {"SCHEDULE": "word", "REWARD": "random"}),
}
# The same for every arm.
BUDGET = {
    "TRAIN_BATCH": 16,
    "MINI_BATCH": 8,
    "ROLLOUT_N": 8,
    "LR": 3e-4,
    "MAX_PROMPT": 8,
    "MAX_RESPONSE": task.MAX_TOKENS,
    "PPO_MAX_TOKEN": 2048,
    "SAVE_FREQ": 10,
    "TEST_FREQ": 0,  # the last step is evaluated, not the best
}
SAMPLES = 4
SMALL_MODELS = {
    "TANDEM_DEVICE": "cpu",
    "PROFILE": "cpu",
    "OMP_NUM_THREADS": "1",  # at this size a second thread only waits
    "WANDB_MODE": "disabled",
}


@dataclass(frozen=True)
class Study:
    folder: Path
    steps: int
    variables: dict[str, str]

    def prepare(self) -> None:
        for split in task.SPLITS:
            write_parquet(self.folder / f"data/{split}.parquet", task.problems(split))
        if not (self.folder / "models").exists():
            from tandem_rlvr.studies.miniature.pretraining import pretrain

            pretrain(self.folder / "models")

    def train(self, arm: str, seed: int) -> RunFolder:
        launcher, own = ARMS[arm]
        run, data, models = (
            RunFolder(self.folder / f"runs/{arm}_seed_{seed}"),
            self.folder / "data",
            self.folder / "models",
        )
        settings = BUDGET | own | {"SEED": seed, "TOTAL_STEPS": self.steps, "CKPT_DIR": run.path}
        settings |= {"TRAIN_FILES": data / "train.parquet", "VAL_FILES": data / "validation.parquet"}
        settings |= {"BASE_MODEL": models / "junior", "POLICY_MODEL": models / "senior"}
        self.tandem(["train", launcher], settings)
        return run

    def evaluating(self, model: Path, results: Path) -> AbstractContextManager[None]:
        flags = {"model": model, "junior": self.folder / "models/junior", "tag": results.name, "n": SAMPLES}
        flags |= {"benchmarks": self.folder / "data/heldout.parquet", "max-tokens": task.MAX_TOKENS}
        arguments = ["eval", "all", *(f"--{name}={value}" for name, value in flags.items())]
        return self.running(arguments, {"RESULTS_ROOT": results.parent}, self.folder / "evaluation.log")

    def tandem(self, arguments: list[str], settings: Mapping[str, object]) -> None:
        with self.running(arguments, settings):
            pass

    @contextmanager
    def running(self, arguments: list[str], settings: Mapping[str, object], log: Path | None = None) -> Iterator[None]:
        """A `tandem` command, which runs beside the block and is waited for at its end."""
        # The kernel stops the command when we end, even by SIGKILL, so that it frees its folder for the rerun.
        command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "tandem_rlvr", *arguments]
        variables = self.variables | {name: str(value) for name, value in settings.items()}
        with log.open("a") if log else nullcontext() as output:
            process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        yield
        if process.wait():
            raise TandemError(
                f"`tandem {arguments[0]}` failed; its error is {f'at the end of {log}' if log else 'above'}. "
                "The same command resumes the study."
            )


def run_study(folder: Path, seeds: Sequence[int], steps: int, ignored: Sequence[str]) -> None:
    """`ignored` names the variables that the caller may have set for other runs."""
    environment.require_stack("cpu")
    study = Study(folder, steps, os.environ | dict.fromkeys(ignored, "") | SMALL_MODELS)
    if not (folder / "models/junior").exists() and not (folder / ".lock").exists():
        require_unused(folder, "Give another --out.")
    with exclusive(folder / ".lock", f"Another study is running in {folder}."):
        study.prepare()
        model, results = folder / "models/senior", folder / "results/before"
        by_arm = {"before": [results]}
        for seed, arm in product(seeds, ARMS):
            with study.evaluating(model, results):  # the one before, on the core that training leaves idle
                run = study.train(arm, seed)
            model, results = run.weights(steps), folder / f"results/{run.path.name}_step_{steps}"
            by_arm.setdefault(arm, []).append(results)
        with study.evaluating(model, results):
            print("Evaluating the last run", flush=True)
        everything = [str(path) for paths in by_arm.values() for path in paths]
        study.tandem(["report", *everything, "--out", str(folder / "report.html")], {})
        print(summary.write(by_arm, folder))
