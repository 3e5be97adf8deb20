"""The launcher's estimate against the machine, with the paper's model on made-up GPUs."""

import re
from dataclasses import replace
from itertools import product

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models.model import CPU_MODEL, PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES
from tandem_rlvr.models.update import tree_pays
from tandem_rlvr.stack import environment, machine
from tandem_rlvr.training.launch import launcher, pace
from tandem_rlvr.training.launch.footprint import GIB, Footprint
from tests.support.commands import fake_gpus

QWEN = DEFAULT_SHAPES[PAPER_MODEL]
RELAY = {"ENGINE": "relay"}


@pytest.fixture
def estimate(tmp_path, monkeypatch, capsys):
    """A dry run's comments on a roomy machine with these GPUs: the needs in GiB, those not met, and the text."""

    def estimate(gpus, *overrides, arm="tandem_grpo", used=0, memory=200, disk=500, **variables):
        fake_gpus(tmp_path, monkeypatch, *gpus, used=used)
        monkeypatch.setattr(machine, "free_memory", lambda: memory * GIB)
        monkeypatch.setattr(machine, "free_disk", lambda folder: disk * GIB)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        launcher.dry_run(arm, overrides)
        printed = capsys.readouterr().out
        rows = re.findall(r"^# {5,}(\S.*?) +([\d.]+) of (.*)$", printed, re.M)
        return {what: float(size) for what, size, _ in rows}, [what for what, _, rest in rows if "NOT" in rest], printed

    return estimate


@pytest.mark.parametrize("gpus", [(79.6,), (79.6, 79.6)])
@pytest.mark.parametrize("arm", ["tandem_grpo", "vanilla_grpo", "grpo_g16", "kl_reg"])
def test_every_default_fits_its_gpus(estimate, gpus, arm):
    needs, unmet, _ = estimate(gpus, arm=arm, KL_COEF=0.001 * (arm == "kl_reg"))
    assert {"GPU, sampling", "GPU, update", "GPU, weight sync", "host memory", "disk"} <= needs.keys() and not unmet


def test_each_paired_engine_keeps_its_junior_in_host_memory(estimate):
    control, tandem = (estimate((79.6, 79.6), arm=arm)[0]["host memory"] for arm in ("vanilla_grpo", "tandem_grpo"))
    assert tandem - control == pytest.approx(2 * 2 * QWEN.parameters / GIB, abs=0.15)  # two engines, in bfloat16


@pytest.mark.parametrize("variables", [{}, {"TANDEM_DEVICE": "gpu"}], ids=["laptop", "login node"])
def test_a_dry_run_needs_no_gpu(estimate, monkeypatch, variables):
    needs, unmet, printed = estimate((), PROFILE="two-gpu", **variables)
    assert needs["GPU, update"] > 16 * QWEN.parameters / 2 / GIB  # each GPU has half of the trainer's state
    assert not unmet and "on an assumed GPU of 80 GB" in printed


@pytest.mark.parametrize(
    ("gpus", "options", "unmet", "advice"),
    [
        ((40, 40), {}, ["GPU, update"], "smaller BASE_MODEL"),
        ((79.6, 79.6), RELAY | {"OFFLOAD": "false"}, ["GPU, sampling"], "OFFLOAD=true, or set ROLLOUT_GPU_UTIL=0.41"),
        (
            (79.6, 79.6),
            RELAY | {"used": 20},
            ["GPU, sampling", "GPU, update", "GPU, junior"],
            "stop the other programs",
        ),
        ((79.6, 79.6), {"used": 20}, ["GPU, sampling"], "stop the other programs"),
        ((79.6, 8), {}, ["junior's engine, least"], "Raise ROLLOUT_GPU_UTIL"),
        ((79.6, 79.6), {"memory": 64}, ["host memory"], "Ask for more memory"),
        ((79.6, 79.6), {"disk": 200}, ["disk"], "EXPORT_DTYPE=bfloat16"),
    ],
)
def test_what_cannot_fit_is_named_with_advice(estimate, gpus, options, unmet, advice):
    _, found, printed = estimate(gpus, **options)
    assert found == unmet and advice in printed


@pytest.mark.parametrize(
    ("gpus", "options"),
    [
        ((40, 40), {"LORA_RANK": 16}),
        ((79.6, 79.6), RELAY | {"OFFLOAD": "false", "ROLLOUT_GPU_UTIL": 0.41}),
        ((79.6, 79.6), {"OFFLOAD": "false"}),
        ((79.6, 79.6), {"disk": 200, "EXPORT_DTYPE": "bfloat16"}),
    ],
)
def test_following_the_advice_fits(estimate, gpus, options):
    assert estimate(gpus, **options)[1] == []


@pytest.mark.parametrize(
    "override",
    [
        "actor_rollout_ref.rollout.free_cache_engine=false",
        "actor_rollout_ref.model.enable_gradient_checkpointing=false",
    ],
)
def test_overrides_that_fill_the_gpu_are_counted(estimate, override):
    assert estimate((79.6,), override)[1] == ["GPU, update"]


def test_the_disk_holds_every_export_and_two_states_and_a_resume_only_what_is_left(dry_run):
    footprint = Footprint(dry_run("tandem_grpo", PROFILE="two-gpu"), QWEN, [QWEN], 200)
    assert QWEN.parameters == pytest.approx(4.02e9, rel=0.01)
    assert footprint.disk([]) == pytest.approx((10 * 4 + 2 * 12) * QWEN.parameters, rel=0.01)
    assert footprint.disk([180]) == pytest.approx((1 * 4 + 2 * 12) * QWEN.parameters, rel=0.01)


def test_a_launch_is_refused_before_it_writes_anything_unless_told_to_try(start, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 1 * GIB)
    with pytest.raises(TandemError, match=r"does not fit.\n  host memory: .* with 1.0 free(.|\n)*CHECK_FIT=0"):
        start()
    assert not (tmp_path / "run").exists()
    assert start(CHECK_FIT=0)[1]


def test_a_gpu_without_bfloat16_is_refused(start, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "require_stack", lambda device: None)
    fake_gpus(tmp_path, monkeypatch, 32, 32, capability=7.5)
    with pytest.raises(TandemError, match="has no bfloat16"):
        start(PROFILE="two-gpu")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_limit_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / file).parent.joinpath("step").mkdir(parents=True)
    (tmp_path / file).write_text("12345\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"3:cpu:/other\n{membership}\n")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    assert machine.free_memory() == 12345


def time_in(printed):
    found = re.search(r"time +(\d+) s a step, and ([\d.]+) GPU-hours in all, ([\d.]+) of .* \(an estimate", printed)
    return found and tuple(map(float, found.groups()))


@pytest.mark.parametrize("longest_prompt", [30, 45, 166, 600, 700])
@pytest.mark.parametrize("problems", [1, 2, 4])
def test_no_micro_batch_takes_more_than_the_estimate_with_a_tree_or_without(resolved, problems, longest_prompt):
    settings = resolved("tandem_grpo", f"actor_rollout_ref.actor.ppo_mini_batch_size={problems}")
    shape, peaks = DEFAULT_SHAPES[CPU_MODEL], []
    estimate = Footprint(settings, shape, [], longest_prompt).update
    for groups, prompt, response in product(range(1, problems + 1), range(1, longest_prompt + 1), (1, 24, 48)):
        nodes, tokens = groups * (prompt + 8 * response), groups * 8 * (prompt + response)
        if tokens <= settings.actor.ppo_max_token_len_per_gpu:
            shares = tree_pays(nodes, tokens, shape.width)
            peaks.append(replace(estimate, tokens=nodes if shares else tokens, shares_prefixes=shares).peak)
    assert max(peaks) <= estimate.peak


def test_a_dry_run_estimates_a_step_and_the_gpu_hours(estimate):
    step, hours, validating = time_in(estimate((79.6, 79.6), arm="vanilla_grpo")[2])
    assert hours - validating == pytest.approx(2 * 200 * step / 3600, rel=0.02)
    assert time_in(estimate((79.6,), arm="vanilla_grpo")[2])[0] > 1.7 * step
    assert time_in(estimate((79.6, 79.6), arm="vanilla_grpo", MAX_RESPONSE=1500)[2])[0] < 0.7 * step


def test_the_gpu_hours_count_each_validation_of_the_senior_and_of_the_team(estimate):
    usual = time_in(estimate((79.6, 79.6))[2])[2]
    assert 6 < usual < 9  # 44,000 rollouts, where training has 25,600
    assert time_in(estimate((79.6, 79.6), TEST_FREQ=40)[2])[2] == pytest.approx(usual * 6 / 11, abs=0.1)
    assert time_in(estimate((79.6, 79.6), VAL_AS_TEAM=1)[2])[2] > usual


def test_a_recipe_that_writes_several_times_gets_no_estimate_of_time(estimate):
    assert time_in(estimate((79.6, 79.6), arm="coverrl")[2]) is None


def test_a_runs_own_steps_replace_the_estimate(resolved):
    footprint = Footprint(resolved(), QWEN, [QWEN], 100)
    metrics = [{"step": 0}, {"timing_s/step": 700}, {"timing_s/step": 740}]
    assert pace.duration(footprint, [], True, 32) is None  # on a CPU
    found = str(pace.duration(footprint, metrics, True, 32))
    assert found == "720 s a step, and 2.0 hours besides validation (measured over 2 step(s))"
    assert "3.5 hours in all, 1.5 of them in validation" in str(
        pace.duration(footprint, [*metrics, {"timing_s/testing": 1800}], True, 32)
    )


def test_dockers_default_shared_memory_is_refused_on_gpus_too(estimate, monkeypatch, capsys):
    estimate((79.6, 79.6))
    monkeypatch.setattr(machine, "free_disk", lambda folder: 64 << 20 if str(folder) == "/dev/shm" else 500 * GIB)
    launcher.dry_run("vanilla_grpo", [])
    assert re.search(r"shared memory: an estimated 1.0 GiB, with 0.1 free .* --shm-size", capsys.readouterr().out)
