"""The check that `env/test.sh --gpu` makes on a GPU, in its form for a CPU."""

import json
import re
import sys

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.studies.smoke import cases, checklist, full_size, other_recipes, stages
from tandem_rlvr.studies.smoke.report import CasesFailed
from tests.support.commands import BIN, run

ENDINGS = """
import os, pathlib, sys, time
name, folder = sys.argv[1], pathlib.Path(sys.argv[2])
print("last words of", name, "under LR", os.environ.get("LR"))
(folder / "outcome.txt").write_text("ok  the first part\\n")
time.sleep(60 * (name == "hangs"))
if name == "crashes":
    os.abort()
"""


def test_it_goes_on_after_a_crash_and_a_hang_and_reports_each_with_its_log(tmp_path, monkeypatch, capfd):
    """A stand-in for Python runs each case."""
    (tmp_path / "case.py").write_text(ENDINGS)
    (tmp_path / "python").write_text(f'#!/bin/sh\nshift 3\nexec {sys.executable} {tmp_path}/case.py "$@"\n')
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(stages, "sys", type("System", (), {"executable": str(tmp_path / "python")}))
    monkeypatch.setattr(stages, "CASES", [cases.Case("engines", name) for name in ("crashes", "hangs", "passes")])
    monkeypatch.setattr(stages, "CASE_SECONDS", 3)
    monkeypatch.setenv("LR", "1")
    with pytest.raises(CasesFailed, match=r"failed: engines/crashes, engines/hangs\."):
        checklist.check_stages(["engines"], tmp_path / "report.txt")
    report = (tmp_path / "report.txt").read_text()
    for line in ("verl 0.9.1", "ended with status -6", "was stopped after 3 s", "engines/passes: passed in", "1 of 3"):
        assert line in report
    assert "| last words of crashes under LR None" in report and "last words of passes" not in report


def test_without_a_gpu_the_gpu_form_is_refused():
    ended = run("bash", "env/test.sh", "--gpu", PATH="/usr/bin:/bin")
    assert ended.returncode and re.search("needs a GPU|CPU build of vLLM", ended.stderr)


@pytest.mark.parametrize("recipe", [case.subject for case in cases.CASES if case.stage == "recipes"])
def test_each_recipes_case_fits_one_small_gpu(recipe, tmp_path_factory, monkeypatch, capsys):
    """The GPU profile has other defaults than the CPU's, on which alone the cases have run."""
    from tandem_rlvr.data.reading.parquet import write_parquet
    from tandem_rlvr.models.tiny import tiny_model
    from tandem_rlvr.recipes.miniature import task

    models = tmp_path_factory.mktemp("taught")
    for name in ("solver", "verifier", "step_generator", "step_verifier"):
        tiny_model(models / name, 1)
    for split in ("train", "validation"):
        write_parquet(models / f"{split}.parquet", task.problems(split)[:20])
    variables, overrides = other_recipes.launch_of(recipe, models)
    for name, value in (variables | {"TANDEM_DEVICE": "", "MAX_PROMPT": 500}).items():
        monkeypatch.setenv(name, str(value))
    main(["train", recipe, "--dry-run", "--json", "--gpu-count=1", "--gpu-memory=24", *overrides])
    found = json.loads(capsys.readouterr().out)
    assert (found["gpus_per_node"], found["gpu_shortfalls"]) == (1, [])
    assert found["settings"]["trainer"]["total_training_steps"] == other_recipes.STEPS


@pytest.mark.parametrize(("model", "gpu"), list(zip(full_size.ROOM_NEEDED, (80, 40, 24), strict=True)))
def test_the_size_stage_fits_its_gpu_and_fills_the_papers_micro_batches(model, gpu, tmp_path, monkeypatch, capsys):
    def needs(**variables):
        for name, value in (variables | {"TANDEM_DEVICE": "", "BASE_MODEL": model}).items():
            monkeypatch.setenv(name, str(value))
        main(["train", "tandem_grpo", "--dry-run", "--json", "--gpu-count=1", f"--gpu-memory={gpu}"])
        found = json.loads(capsys.readouterr().out)
        assert not found["gpu_shortfalls"]
        return found["needs_gib"]

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    papers, stages_own = needs(), needs(**full_size.launch_of(tmp_path, "gpu"))
    assert stages_own["GPU, update"] == papers["GPU, update"]
    assert stages_own["host memory"] <= (full_size.ROOM_NEEDED[model][1] or 32)


@pytest.mark.full
@pytest.mark.parametrize("stage", cases.STAGES)
def test_each_stage_passes_on_a_cpu(stage, tmp_path):
    ended = run(
        BIN / "tandem", "smoke", "--stages", stage, timeout=3600, CKPT_ROOT=tmp_path / "runs", RESULTS_ROOT=tmp_path
    )
    report = (tmp_path / "stages.txt").read_text()
    print(report)
    assert ended.returncode == 0, report + ended.stderr
    expected = [case.name for case in cases.CASES if case.stage == stage and not case.needs_gpu]
    assert re.findall(r"/(\w+): passed in \d+ s, with [\d.]+ GiB", report) == expected
    assert len(report) < 20_000 and not list((tmp_path / "runs").iterdir())
