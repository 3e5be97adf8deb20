"""`env/smoke.py` and `tandem rollout`, as a user starts them."""

import sys

import pytest

from tests.support.commands import BIN, fake_gpus, read_lines, run, succeed, write_lines
from tests.support.training import tiny_settings

pytestmark = pytest.mark.stack
OTHER_PYTHON = f"{sys.base_prefix}/bin/python3"


def test_smoke_passes_from_another_interpreter_and_leaves_only_its_report(tiny, tmp_path):
    """The run is set up as on a GPU wherever a CPU can follow."""
    settings = tiny_settings(tmp_path, tiny, TOTAL_STEPS=200, OFFLOAD="true", EXPORT_DTYPE="bfloat16", LORA_RANK=4)
    printed = succeed(
        OTHER_PYTHON, "env/smoke.py", CKPT_ROOT=tmp_path / "a b", RESULTS_ROOT=tmp_path, timeout=900, **settings
    )
    assert printed.count("agree with Transformers") == 2 * 5  # engines and schedules
    for check in ("scoring engine", "an update at full size", "weight sync", "a validation, and a save"):
        assert f"ok  {check}" in printed
    report = (tmp_path / "smoke.txt").read_text()
    assert "INFO" not in printed and "All checks passed." in report and len(report.splitlines()) < 50
    assert not settings["CKPT_DIR"].exists() and not list((tmp_path / "a b").iterdir())


def test_a_failed_smoke_check_writes_its_cause(tmp_path, monkeypatch):
    fake_gpus(tmp_path, monkeypatch, 80)
    assert run(BIN / "tandem", "smoke", "--out", tmp_path / "report.txt").returncode
    report = (tmp_path / "report.txt").read_text()
    assert "GPU 0: Test GPU, 80.0 GiB" in report and "FAILED: This environment has the CPU build" in report


def test_rollout_writes_records_and_shows_authors(tiny, tmp_path):
    problems = write_lines(tmp_path / "sums.jsonl", [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(5)])
    models = ["--senior", tiny[0].name, "--junior", tiny[1].name]
    options = ["--schedule", "word", "--n", 2, "--limit", 3, "--max-tokens", 40]
    printed = succeed(
        BIN / "tandem", "rollout", *models, "--problems", problems, "--out", tmp_path / "out.jsonl", *options
    )
    records = read_lines(tmp_path / "out.jsonl")
    assert [record["problem_id"] for record in records] == [f"sums/{n}" for n in (0, 0, 1, 1, 2, 2)]
    assert all(
        r["text"] == tiny[0].text(r["token_ids"]) and len(r["senior_mask"]) == len(r["token_ids"]) for r in records
    )
    assert "engine paired" in printed and "[senior]" in printed and "[junior]" in printed


@pytest.mark.full
def test_the_compiled_pair_passes_the_oracle_from_a_cold_and_a_warm_cache(tiny, tmp_path):
    from tandem_rlvr.core.writing.rollout import Rollout
    from tandem_rlvr.core.writing.schedules import Schedule
    from tandem_rlvr.stack.hardware import compute_dtype
    from tandem_rlvr.studies.smoke.agreement import check_rollouts

    problems = write_lines(tmp_path / "sums.jsonl", [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(12)])
    command = [BIN / "tandem", "rollout", "--senior", tiny[0].name, "--junior", tiny[1].name, "--problems", problems]
    command += ["--schedule", "word", "--temperature", 0, "--max-tokens", 40]
    caches = {"VLLM_CACHE_ROOT": tmp_path / "vllm", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor"}
    kernels = []
    for state in ("cold", "warm"):
        succeed(*command, "--out", tmp_path / state, ENFORCE_EAGER="false", **caches)
        fields = ("prompt_ids", "seed", "token_ids", "senior_mask")
        rollouts = [Rollout(*(record[field] for field in fields)) for record in read_lines(tmp_path / state)]
        check_rollouts(rollouts, Schedule("word"), *tiny, compute_dtype("cpu"))
        assert len(list(tmp_path.glob("vllm/torch_compile_cache/torch_aot_compile/*"))) == 2  # a graph for each body
        kernels.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.so")})
    assert kernels[0] == kernels[1] != {}
