import json

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.runs.folder import SCORE_PREFIX, RunFolder


def take_step(run, step, score=None, commit=True):
    (run.resume_state(step) / "actor/huggingface").mkdir(parents=True)
    run.rollouts_file(step).parent.mkdir(exist_ok=True)
    run.rollouts_file(step).touch()
    run.append_metrics({"step": step} | ({} if score is None else {f"{SCORE_PREFIX}{k}": score for k in (1, 4)}))
    if commit:
        run.commit_save(step, keep=1)


def test_the_best_validated_save_is_named_and_its_weights_outlive_its_resume_state(tmp_path):
    run = RunFolder(tmp_path)
    for step, score in enumerate([0.2, 0.6, None, 0.6, 0.4], 1):
        take_step(run, step, score)
    assert json.loads((tmp_path / "best.json").read_text()).items() >= {"step": 2, "value": 0.6}.items()
    assert run.weights(2).exists() and run.saved_steps() == [5]


@pytest.mark.parametrize("weights_moved", [False, True])
def test_a_kill_during_a_save_rewinds_to_the_last_whole_one(tmp_path, weights_moved):
    run = RunFolder(tmp_path)
    take_step(run, 1, 0.2)
    take_step(run, 2, 0.9, commit=False)
    if weights_moved:
        run.weights(2).mkdir()
    with run.metrics_file.open("a") as lines:
        lines.write('{"step": 3, "cut sho')
    assert run.rewind() == run.best_step() == 1
    assert [row["step"] for row in run.metrics()] == [1]
    assert not list(tmp_path.rglob("*step_2*"))


def test_weights_whose_resume_state_was_deleted_are_never_overwritten(tmp_path):
    run = RunFolder(tmp_path)
    run.weights(20).mkdir(parents=True)
    with pytest.raises(TandemError, match="would overwrite"):
        run.rewind()
    assert run.weights(20).exists()
