"""`env/smoke.py` and `tandem rollout`, as a user starts them."""

import sys

import pytest

from tests.support.commands import BIN, read_lines, succeed, write_lines

pytestmark = pytest.mark.stack
OTHER_PYTHON = f"{sys.base_prefix}/bin/python3"


def test_smoke_passes_from_another_interpreter():
    printed = succeed(OTHER_PYTHON, "env/smoke.py")
    assert printed.count("agree with Transformers") == 8
    assert "INFO" not in printed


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
    from tandem_rlvr.method.rollout import Rollout
    from tandem_rlvr.method.schedules import Schedule
    from tandem_rlvr.smoke import check_against_oracle

    problems = write_lines(tmp_path / "sums.jsonl", [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(12)])
    command = [BIN / "tandem", "rollout", "--senior", tiny[0].name, "--junior", tiny[1].name, "--problems", problems]
    command += ["--schedule", "word", "--temperature", 0, "--max-tokens", 40]
    caches = {"VLLM_CACHE_ROOT": tmp_path / "vllm", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor"}
    kernels = []
    for state in ("cold", "warm"):
        succeed(*command, "--out", tmp_path / state, ENFORCE_EAGER="false", **caches)
        fields = ("prompt_ids", "seed", "token_ids", "senior_mask")
        rollouts = [Rollout(*(record[field] for field in fields)) for record in read_lines(tmp_path / state)]
        check_against_oracle(rollouts, Schedule("word"), *tiny)
        assert (tmp_path / f"{state}.log").read_text().count("saved AOT compiled function") == 1  # one graph for both
        kernels.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.so")})
    assert kernels[0] == kernels[1] != {}
