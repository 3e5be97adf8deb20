"""The real GPU packages, beside stand-ins for NVIDIA's driver. No engine starts."""

import json

import pytest

from tandem_rlvr.core.files import read_json
from tandem_rlvr.models.tiny import tiny_model
from tests.support import stand_in_driver
from tests.support.commands import fake_gpus, succeed, write_lines

pytestmark = [pytest.mark.stack, pytest.mark.full]
SHARED = "one-gpu relay"
LAUNCHES = {
    "two-gpu relay": ("tandem_grpo", {"PROFILE": "two-gpu", "ENGINE": "relay"}),
    "two-gpu paired": ("tandem_grpo", {"PROFILE": "two-gpu", "SCHEDULE": "word"}),
    "two-gpu paired, compiled": ("tandem_grpo", {"PROFILE": "two-gpu", "SCHEDULE": "word", "ENFORCE_EAGER": "false"}),
    "two-gpu control": ("vanilla_grpo", {"PROFILE": "two-gpu"}),
    "two-gpu sharded": ("kl_reg", {"PROFILE": "two-gpu", "KL_COEF": "0.001", "TENSOR_PARALLEL": "2"}),
    "one-gpu paired": ("tandem_grpo", {"PROFILE": "one-gpu"}),
    "one-gpu control": ("grpo_g16", {"PROFILE": "one-gpu"}),
}


@pytest.fixture(scope="module")
def all_engines(tiny, tmp_path_factory):
    """By launch and role."""
    folder = tmp_path_factory.mktemp("gpu")
    problems = write_lines(folder / "sums.jsonl", [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(40)])
    inputs = {"BASE_MODEL": tiny[0].name, "TRAIN_FILES": problems, "CKPT_ROOT": folder, "CHECK_FIT": 0}
    launches = {name: (arm, own | {"EXP_NAME": name.replace(",", "")}) for name, (arm, own) in LAUNCHES.items()}
    recurrent = tiny_model(folder / "qwen3_5", 1, "qwen3_5").name
    launches[SHARED] = ("tandem_grpo", {"PROFILE": "one-gpu", "BASE_MODEL": recurrent, "EXP_NAME": "shared"})
    with pytest.MonkeyPatch.context() as patch:
        fake_gpus(folder, patch, 80, 80)
        assert "Trainer attention: sdpa" in succeed(
            "bash", "env/install.sh", folder / "venv", timeout=1800, UV_COMPILE_BYTECODE=0
        )
        stand_in_driver.build(folder, next(folder.glob("venv/lib/*/site-packages")))
        program = (folder / "venv/bin/python", "-m", "tests.support.gpu_engines", tiny[0].name, json.dumps(launches))
        succeed(*program, folder / "engines.json", LD_LIBRARY_PATH=folder, **inputs)
    found = read_json(folder / "engines.json")
    return {(name, role): engine for name, roles in found.items() for role, engine in roles.items()}


@pytest.fixture
def engines(all_engines):
    return {key: engine for key, engine in all_engines.items() if key[0] != SHARED}


def test_two_qwen3_5_engines_split_one_gpu_and_both_sleep(all_engines):
    expected = {"share": 0.425, "sleeps": True, "prefix_caching": True, "linear_attention": "triton"}
    for role in ("senior", "junior"):
        assert {key: all_engines[SHARED, role][key] for key in expected} == expected, role


def test_every_engine_has_our_hooks_and_nothing_that_needs_a_cuda_toolkit(engines):
    assert len(engines) == len(LAUNCHES) + 4
    expected = {"platform": "cuda", "worker": "tandem_rlvr.engines.gpu_worker", "scheduler": "turn_scheduler"}
    expected |= {"dtype": "torch.bfloat16", "flashinfer": False, "autotunes": False, "deep_gemm": False, "share": 0.85}
    for name, engine in engines.items():
        assert {key: engine[key] for key in expected} == expected, name


def test_only_the_paired_engine_gives_up_runner_v2_async_scheduling_and_graphs(engines):
    for name, engine in engines.items():
        paired = "paired" in " ".join(name)
        assert engine["architecture"] == ("TandemPairedForCausalLM" if paired else "Qwen3ForCausalLM"), name
        assert [engine["runner_v2"], engine["async"]] == [not paired] * 2, name
        as_paired = "PIECEWISE" if "compiled" in name[0] else "NONE"
        assert engine["cuda_graphs"] == (as_paired if paired else "FULL_AND_PIECEWISE"), name


def test_each_engine_is_set_up_for_its_role(engines):
    for (launch, role), engine in engines.items():
        assert (engine["sleeps"], engine["prefix_caching"]) == (role == "senior", role != "scoring")
        assert engine["batch"] == [1024 if launch == "evaluation" else 256, 8192]
        assert engine["shards"] == (2 if "sharded" in launch else 1)
