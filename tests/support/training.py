"""A tiny training run, in float32 so that runs can be compared exactly."""

import json
import sys

from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.config.for_verl import verl_config
from tests.support.commands import run, write_lines

FLOAT32 = [
    "actor_rollout_ref.rollout.dtype=float32",
    "+actor_rollout_ref.rollout.engine_kwargs.vllm.kv_cache_memory_bytes=50000000",  # so `auto` relays paragraphs
]


def tiny_settings(folder, tiny, **changes):
    def sums(name, numbers):
        return write_lines(folder / name, [{"problem": f"{n * 31} + {n}?", "answer": n * 32} for n in numbers])

    return {
        "PROFILE": "cpu",
        "CKPT_DIR": folder / "run",
        "POLICY_MODEL": tiny[0].name,
        "JUNIOR_MODEL": tiny[1].name,
        "TRAIN_FILES": sums("train.jsonl", range(24)),
        "VAL_FILES": sums("val.jsonl", range(30, 34)),
        "TEST_FILES": sums("test.jsonl", range(34, 38)),
        "REWARD": f"{CHECKOUT}/tests/support/reward.py:reward",
        "MAX_PROMPT": 160,
        "MAX_RESPONSE": 40,
        "PPO_MAX_TOKEN": 500,
        "ROLLOUT_N": 6,
        "ROLLOUT_TEMP": 0.9,
        "LR": 1e-3,
        "TOTAL_STEPS": 3,
        "SAVE_FREQ": 2,
        "TEST_FREQ": 2,
        "VAL_AT_START": 0,
    } | changes


def train(variables, *overrides, arm="tandem_grpo"):
    result = run("bash", f"train/{arm}.sh", *FLOAT32, *overrides, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return RunFolder(variables["CKPT_DIR"]), result.stdout


def probe(variables, scenario, *overrides, arm="tandem_grpo"):
    """Launch with the trainer of tests/support/probes.py. Returns the process's result and what the probe saw."""
    program = "import sys; from tandem_rlvr.training.launch.launcher import train; "
    program += f"train({arm!r}, sys.argv[1:], 'tests.support.probes')"
    result = run(
        sys.executable,
        "-c",
        program,
        *FLOAT32,
        *overrides,
        PYTHONPATH=".",
        PROBE=scenario,
        VLLM_ALLOW_INSECURE_SERIALIZATION=1,
        **variables,
    )
    seen = variables["CKPT_DIR"] / "probe.json"
    assert seen.exists(), result.stdout + result.stderr
    return result, json.loads(seen.read_text())


def for_verl(run):
    job = Job.of(run)
    return verl_config(job.settings, run, job.model_folders)
