"""`tandem train --dry-run` from the command line, on a machine that lacks the GPUs that it plans for."""

import json
import re

import pytest
import yaml

from tandem_rlvr.cli import main
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.stack import hardware, versions
from tests.support.commands import fake_gpus


@pytest.fixture
def plan(monkeypatch, capsys):
    def plan(*arguments, **variables):
        hardware.assume_gpus([])
        with monkeypatch.context() as patch:
            patch.delenv("TANDEM_DEVICE", raising=False)
            for name, value in variables.items():
                patch.setenv(name, str(value))
            main(["train", *arguments])
        return capsys.readouterr().out

    return plan


def test_it_is_brief_and_the_settings_come_only_when_asked_for(plan):
    brief = plan("tandem_grpo", "--dry-run", "--gpu-memory", "40")
    assert len(brief.splitlines()) < 35 and all(line.startswith("#") for line in brief.splitlines())
    assert re.search(r"GPU, update +40.6 of +39.8 on an assumed GPU of 40 GB: DOES NOT FIT", brief)
    whole = plan("--settings", "tandem_grpo", "data.train_batch_size=32", "--gpu-count=1", "--dry-run")
    settings = yaml.safe_load(whole)
    assert (settings["tandem"]["profile"], settings["data"]["train_batch_size"]) == ("one-gpu", 32)


@pytest.mark.parametrize("recipe", ["tandem_grpo", "stv", "tango"])
def test_each_suggestion_fits_the_gpus_that_it_names(plan, recipe):
    lines = re.findall(r"GPUs of (\d+) GB: (.*)", plan(recipe, "--dry-run", PROFILE="two-gpu"))
    ways = [(size, *way) for size, line in lines for way in re.findall(r"(\d+) with ([^;]+)", line)]
    assert [size for size, _ in lines] == ["24", "40"] and ways
    for size, gpus, changes in ways:
        variables = dict(change.split("=") for change in changes.split())
        found = json.loads(plan(recipe, "--dry-run", "--json", "--gpu-memory", size, "--gpu-count", gpus, **variables))
        assert (found["gpu_shortfalls"], found["gpus_per_node"]) == ([], int(gpus)), changes


def test_a_login_node_with_the_gpu_packages_plans_for_gpus(plan, monkeypatch, tmp_path):
    fake_gpus(tmp_path, monkeypatch)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho no driver; exit 9\n")
    monkeypatch.setattr(versions, "vllm_device", lambda: "gpu")
    assert "two-gpu: 2 GPU(s)" in plan("tandem_grpo", "--dry-run")
    assert "one-gpu: 1 GPU(s)" in plan("tandem_grpo", "--dry-run", GPUS="3")


def test_the_slurm_example_asks_for_the_memory_that_its_runs_need(plan):
    example = (CHECKOUT / "train/slurm.sbatch").read_text()
    for recipe, asked, variables in (
        ("tandem_grpo", "#SBATCH ", {}),
        ("stv", "stv, vil", {"TRAIN_GPUS": 4}),
        ("vil", "stv, vil", {"TRAIN_GPUS": 4, "VERIFIER_MODEL": "Qwen/Qwen3-8B"}),
        ("tango", "tango", {"TRAIN_GPUS": 4}),
    ):
        needed = json.loads(plan(recipe, "--dry-run", "--json", PROFILE="two-gpu", **variables))["job_memory_gib"]
        assert needed <= int(re.search(rf"{asked}.*--mem=(\d+)G", example)[1])


@pytest.mark.parametrize("flag", [["--gpu-memory", "40"], ["--settings"]])
def test_a_dry_runs_flag_does_not_start_a_real_run(plan, flag):
    with pytest.raises(SystemExit, match=f"{flag[0]} goes with --dry-run"):
        plan("tandem_grpo", *flag)


@pytest.mark.parametrize("override", ["rollout.quantization=fp8", "+rollout.engine_kwargs.vllm.quantization=fp8"])
def test_a_pair_is_not_quantised(plan, override):
    override = override.replace("rollout.", "actor_rollout_ref.rollout.")
    with pytest.raises(SystemExit, match=r"paired engine cannot hold this pair: .*quantization is set"):
        plan("tandem_grpo", "--dry-run", override, PROFILE="two-gpu", ENGINE="paired")
    assert "relay" in plan("tandem_grpo", "--dry-run", override, PROFILE="two-gpu", ENGINE="relay")
