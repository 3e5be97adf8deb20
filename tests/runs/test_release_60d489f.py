"""A run folder and results that commit 60d489f wrote."""

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.problem import content_hash
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import launcher, supervisor
from tests.support import reference
from tests.support.commands import succeed

FLOAT32 = "actor_rollout_ref.rollout.dtype=float32"


def variables(folder):
    places = {
        "POLICY_MODEL": "senior",
        "JUNIOR_MODEL": "junior",
        "TRAIN_FILES": "train.jsonl",
        "VAL_FILES": "val.jsonl",
    }
    sizes = {"MAX_PROMPT": 160, "MAX_RESPONSE": 24, "ROLLOUT_N": 4, "TOTAL_STEPS": 3}
    return (
        {name: folder / place for name, place in places.items()}
        | sizes
        | {"PROFILE": "cpu", "CKPT_DIR": folder / "run"}
    )


def test_the_launcher_takes_it_for_the_same_run(first_release, monkeypatch, capsys):
    for name, value in variables(first_release).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(supervisor, "run_driver", lambda *arguments: None)
    run = launcher.train("tandem_grpo", [FLOAT32])
    assert "Resuming after step 2" in capsys.readouterr().out
    assert str(Job.of(run).reward.choice) == "math"


@pytest.mark.full
def test_it_trains_on(first_release):
    run = RunFolder(first_release / "run")
    before = run.metrics()
    succeed("bash", "train/tandem_grpo.sh", FLOAT32, **variables(first_release))
    assert run.metrics()[:2] == before and run.exported_steps() == [2, 3]
    assert len({r["problem_id"] for step in (1, 2, 3) for r in reference.trained_records(run, step)}) == 12


def test_its_results_are_regraded_and_reported_with_their_training_curves(first_release, capsys):
    folder = first_release / "results/run_step_2"
    before = read_json(folder / "handoff.json")
    main(["eval", "regrade", str(folder)])
    after = read_json(folder / "handoff.json")
    assert all(old.items() <= new.items() for old, new in zip(before["gens"], after["gens"], strict=True))
    assert after["provenance"]["earlier_graders"] == [before["settings"]["grader"]]
    main(["report", str(folder), "--out", str(first_release / "report.html")])
    assert "left out" not in capsys.readouterr().err
    assert "run_step_2" in (first_release / "report.html").read_text()


def test_a_run_on_its_built_in_task_keeps_those_problems(first_release, monkeypatch):
    """That release had a first edition of the task, which is now the set arithmetic_1."""
    run = RunFolder(first_release / "run")
    stored = read_json(run.description_file)
    stored["settings"]["data"] |= {"train_files": "arithmetic", "val_files": "arithmetic"}
    stored["settings"]["tandem"]["arithmetic_edition"] = 1
    write_json(run.description_file, stored)
    for name, value in (variables(first_release) | {"TRAIN_FILES": "arithmetic", "VAL_FILES": ""}).items():
        monkeypatch.setenv(name, str(value))
    data = Draft(find_recipe("tandem_grpo"), []).settings().data
    assert data.train_files == data.val_files == Target.find(str(run.path)).default_benchmarks() == "arithmetic_1"
    ((label, problems),) = benchmarks.load_sets("arithmetic_1")
    assert (label, content_hash(problems)[:16]) == ("arithmetic", "f8ca39207f272c43")
