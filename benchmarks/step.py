"""Launching the step benchmark, which for each method is a training run with another trainer."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.summary import write_summary
from tandem_rlvr.core.files import read_json, write_jsonl
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.training.launch import launcher

TIMINGS = "timings.json"
LONG_RESPONSES = "long_responses"  # tandem, shaped like the paper's run
LONG_RESPONSE_TOKENS = 256
STORIES = "bench_stories.jsonl"
STORY = "Tell a long story, in many short paragraphs, of a walk of {days} days."
COMPARISONS = {
    "step_vs_control": ("paragraph", "control"),
    "word_step_vs_control": ("word", "control"),
    "relay_step_vs_control": ("paragraph_relay", "control"),
    "shared_prefixes_vs_none": ("control", "control_without_shared_prefixes"),
    "long_step_vs_control": ("long_paragraph", "long_control"),
    "long_relay_step_vs_control": ("long_paragraph_relay", "long_control"),
    "long_word_step_vs_control": ("long_word", "long_control"),
    "long_shared_prefixes_vs_none": ("long_control", "long_control_without_shared_prefixes"),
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


TANDEM = [
    "tandem.team.schedule.name=paragraph",
    "tandem.team.engine=relay",  # for the baselines' plain engine; the driver adds a paired one
    "reward.custom_reward_function.path=pkg://benchmarks.step",
    "reward.custom_reward_function.name=coin_reward",
    "reward.num_workers=1",  # these two serve the stock case
    "actor_rollout_ref.rollout.agent.num_workers=1",
]
RUNS = {  # the recipe, its driver and its overrides
    "tandem_grpo": ("tandem_grpo", "step_driver", TANDEM),
    LONG_RESPONSES: ("tandem_grpo", "step_driver", [*TANDEM, f"data.max_response_length={LONG_RESPONSE_TOKENS}"]),
    "coverrl": ("coverrl", "recipe_driver", []),
    "stv": ("stv", "recipe_driver", []),
    "tango": ("tango", "recipe_driver", ["recipe.warm_up=0"]),
}


def bench_step(names: Sequence[str], repeats: int, out: Path) -> None:
    os.environ |= {"PROFILE": "cpu", "TOTAL_STEPS": str(repeats), "LR": "0"}  # every case meets the same weights
    timings: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in names:
        recipe, driver, overrides = RUNS[name]
        folder = tempfile.mkdtemp(prefix="tandem-bench-")  # It stays after a failure, whose message names its log.
        os.environ["CKPT_DIR"] = f"{folder}/run"
        if name == LONG_RESPONSES:
            overrides = [*overrides, *_stories(Path(folder, STORIES), repeats)]
        run = launcher.train(recipe, overrides, driver=f"{__package__}.{driver}")
        for measure, by_case in read_json(run.path / TIMINGS).items():
            timings[measure] |= by_case
        shutil.rmtree(folder)
    seconds = timings.pop("seconds")
    comparisons = {name: pair for name, pair in COMPARISONS.items() if set(pair) <= seconds.keys()}
    write_summary(out, seconds, comparisons, timings, per=timings.get("sampled_tokens"))


def _stories(path: Path, steps: int) -> list[str]:
    """Writes short prompts that get long responses, and returns the overrides that train on them."""
    rows = ({"problem": STORY.format(days=days), "answer": days} for days in range(2, 40 + 8 * steps))
    write_jsonl(path, rows)
    return [f"data.train_files={path}"]
