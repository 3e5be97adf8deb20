"""A run folder and results that commit 60d489f wrote."""

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.training.backend.job import Job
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


@pytest.mark.parametrize("overrides", [[], ["reward.custom_reward_function.path=pkg://tandem_rlvr.training.rewards"]])
def test_the_launcher_takes_it_for_the_same_run(first_release, monkeypatch, capsys, overrides):
    for name, value in variables(first_release).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(supervisor, "run_driver", lambda *arguments: None)
    run = launcher.train("tandem_grpo", [FLOAT32, *overrides])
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
    assert after["gens"] == before["gens"] and after["provenance"]["earlier_graders"] == [before["settings"]["grader"]]
    main(["report", str(folder), "--out", str(first_release / "report.html")])
    assert "left out" not in capsys.readouterr().err
    assert "run_step_2" in (first_release / "report.html").read_text()
