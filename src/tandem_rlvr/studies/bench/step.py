"""Launching the step benchmark, which is a training run with another trainer."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.studies.bench.summary import write_summary
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.training.launch import launcher

TIMINGS = "timings.json"
COMPARISONS = {
    "step_vs_control": ("paragraph", "control"),
    "word_step_vs_control": ("word", "control"),
    "step_vs_stock": ("paragraph", "stock"),
    "step_vs_stock_without_cpu_savings": ("paragraph_without_cpu_savings", "stock"),
}


def coin_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any]) -> dict[str, float]:
    """Nearly every group is then mixed, so no case gains by skipping more of them. Stock rollouts have no seed."""
    heads = uniform("reward", extra_info.get("seed", solution_str)) < 0.5
    return {"score": float(heads), "acc": float(grade(solution_str, ground_truth).correct)}


def bench_step(repeats: int, out: Path) -> None:
    os.environ |= {"PROFILE": "cpu", "SCHEDULE": "paragraph", "ENGINE": "relay", "TOTAL_STEPS": str(repeats)}
    with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
        os.environ["CKPT_DIR"] = folder
        overrides = [
            "actor_rollout_ref.actor.optim.lr=0",  # every case meets the same weights
            "reward.custom_reward_function.path=pkg://tandem_rlvr.studies.bench.step",
            "reward.custom_reward_function.name=coin_reward",
            "reward.num_workers=1",  # these two serve the stock case
            "actor_rollout_ref.rollout.agent.num_workers=1",
        ]
        run = launcher.train("tandem_grpo", overrides, driver="tandem_rlvr.studies.bench.step_driver")
        timings = read_json(run.path / TIMINGS)
    write_summary(out, timings.pop("seconds"), COMPARISONS, timings)
