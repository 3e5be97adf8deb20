"""Running the study through `tandem train`, `tandem eval all` and `tandem report`, each of which resumes by itself."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.errors import TandemError
from tandem_rlvr.files import exclusive
from tandem_rlvr.miniature import summary, task
from tandem_rlvr.problems.problem import write_parquet
from tandem_rlvr.runs import RunFolder
from tandem_rlvr.stack import environment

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


def run_study(folder: Path, seeds: Sequence[int], steps: int, ignored: Sequence[str]) -> None:
    """`ignored` names the variables that the caller may have set for other runs."""
    environment.require_stack("cpu")
    variables = os.environ | dict.fromkeys(ignored, "") | SMALL_MODELS
    with exclusive(folder / ".lock", f"Another study is running in {folder}."):
        _prepare(folder)
        results = {"before": [_evaluate(folder, folder / "models/senior", "before", variables)]}
        for seed in seeds:
            for arm in ARMS:
                run = _train(folder, arm, seed, steps, variables)
                tag = f"{run.path.name}_step_{steps}"
                results.setdefault(arm, []).append(_evaluate(folder, run.weights(steps), tag, variables))
        everything = [str(path) for paths in results.values() for path in paths]
        _tandem(["report", *everything, "--out", str(folder / "report.html")], variables)
        print(summary.write(results, folder))


def _prepare(folder: Path) -> None:
    for split in task.SPLITS:
        write_parquet(folder / f"data/{split}.parquet", task.problems(split))
    if not (folder / "models").exists():
        from tandem_rlvr.miniature.pretraining import pretrain

        pretrain(folder / "models")


def _train(folder: Path, arm: str, seed: int, steps: int, variables: dict[str, str]) -> RunFolder:
    launcher, own = ARMS[arm]
    run = RunFolder(folder / f"runs/{arm}_seed_{seed}")
    settings = BUDGET | own | {"SEED": seed, "TOTAL_STEPS": steps, "CKPT_DIR": run.path}
    settings |= {"TRAIN_FILES": folder / "data/train.parquet", "VAL_FILES": folder / "data/validation.parquet"}
    settings |= {"BASE_MODEL": folder / "models/junior", "POLICY_MODEL": folder / "models/senior"}
    _tandem(["train", launcher], variables | {name: str(value) for name, value in settings.items()})
    return run


def _evaluate(folder: Path, model: Path, tag: str, variables: dict[str, str]) -> Path:
    flags = {"model": model, "junior": folder / "models/junior", "benchmarks": folder / "data/heldout.parquet"}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    arguments += [f"--tag={tag}", f"--n={SAMPLES}", f"--max-tokens={task.MAX_TOKENS}"]
    # Forked engines skip their imports, which are most of so small an evaluation. With one thread it is safe.
    own = {"RESULTS_ROOT": str(folder / "results"), "VLLM_WORKER_MULTIPROC_METHOD": "fork"}
    _tandem(["eval", "all", *arguments], variables | own)
    return folder / "results" / tag


def _tandem(arguments: list[str], variables: dict[str, str]) -> None:
    # setpriv has the kernel stop the command if we are killed, so that it frees its folder for the rerun.
    follow_us = ["setpriv", "--pdeathsig", signal.SIGTERM.name]
    if subprocess.run([*follow_us, sys.executable, "-P", "-m", "tandem_rlvr", *arguments], env=variables).returncode:
        raise TandemError(f"`tandem {arguments[0]}` failed; its error is above. The same command resumes the study.")
