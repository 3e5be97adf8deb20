"""Launching the step benchmark, which for each method is a training run with another trainer."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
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
    "coverrl_vs_control": ("coverrl", "coverrl_control"),
    "stv_vs_control": ("stv", "stv_control"),
    "tango_overhead": ("tango", "tango_control"),
    "tango_overhead_with_kl_term": ("tango", "tango_control_without_kl"),
}


def coin_reward(data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any]) -> dict[str, float]:
    """Nearly every group is then mixed, so no case gains by skipping more of them. Stock rollouts have no seed."""
    heads = uniform("reward", extra_info.get("seed", solution_str)) < 0.5
    return {"score": float(heads), "acc": float(grade(solution_str, ground_truth).correct)}


OVERRIDES = {
    "tandem_grpo": [
        "tandem.team.schedule.name=paragraph",
        "tandem.team.engine=relay",
        "reward.custom_reward_function.path=pkg://tandem_rlvr.studies.bench.step",
        "reward.custom_reward_function.name=coin_reward",
        "reward.num_workers=1",  # these two serve the stock case
        "actor_rollout_ref.rollout.agent.num_workers=1",
    ],
    "coverrl": [],
    "stv": [],
    "tango": ["recipe.warm_up=0"],
}
DRIVERS = {"tandem_grpo": "step_driver", "coverrl": "coverrl_driver", "stv": "stv_driver", "tango": "tango_driver"}


def bench_step(recipes: Sequence[str], repeats: int, out: Path) -> None:
    os.environ |= {"PROFILE": "cpu", "TOTAL_STEPS": str(repeats), "LR": "0"}  # every case meets the same weights
    timings: dict[str, dict[str, Any]] = defaultdict(dict)
    for recipe in recipes:
        with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
            os.environ["CKPT_DIR"] = folder
            run = launcher.train(recipe, OVERRIDES[recipe], driver=f"{__package__}.{DRIVERS[recipe]}")
            for name, by_case in read_json(run.path / TIMINGS).items():
                timings[name] |= by_case
    seconds = timings.pop("seconds")
    comparisons = {name: pair for name, pair in COMPARISONS.items() if pair[0] in seconds}
    write_summary(out, seconds, comparisons, timings, per=timings.get("sampled_tokens"))
