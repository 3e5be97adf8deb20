"""A run whose job ends: saving out of turn, and making up a validation that was cut short."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.runs.folder import VALIDATION_OWED, RunFolder
from tandem_rlvr.training.progress import time_limit
from tests.support import reference
from tests.support.launches import Launch
from tests.support.training import tiny_settings, train

STEPS = [{"step": 1, "timing_s/step": 600, "timing_s/save_checkpoint": 60}]


@pytest.mark.parametrize(
    ("left", "schedule", "rows", "timings", "saves"),
    [
        (None, (40, 40), STEPS, {}, False),
        (1600, (40, 40), STEPS, {}, False),
        (1400, (40, 40), STEPS, {}, True),
        (1600, (40, 40), STEPS, {"gen": 500, "update_actor": 200}, True),
        (1400, (40, 40), STEPS, {"save_checkpoint": 1}, False),
        (1400, (0, 40), STEPS, {}, False),
        (-5, (40, 40), STEPS, {}, False),
        (80_000, (40, 2), STEPS, {}, True),
        (80_000, (40, 2), [*STEPS, {"timing_s/testing": 900}], {}, False),
        (2000, (40, 2), [*STEPS, {"timing_s/testing": 900}], {}, True),
    ],
)
def test_a_step_is_saved_if_the_next_might_not_be(tmp_path, monkeypatch, left, schedule, rows, timings, saves):
    run = RunFolder(tmp_path)
    for row in rows:
        run.append_metrics(row)
    monkeypatch.setenv(time_limit.END_TIME, str(int(time.time()) + left) if left else "")
    every = SimpleNamespace(save_freq=schedule[0], test_freq=schedule[1])
    assert time_limit.calls_for_save(every, 2, timings, run) == saves


def test_a_last_save_that_owes_its_validation_is_not_a_finished_run(start, capsys):
    run, _ = start()
    run.append_metrics({"step": 3, VALIDATION_OWED: 1})
    run.unfinished_weights(3).mkdir(parents=True)
    run.commit_save(3, keep=1)
    assert run.best() is None and start()[1], "the driver was not started"
    run.add_validation({"val-core/macro_avg/acc/pass@1": 0.5})
    assert run.metrics() == [{"step": 3, "val-core/macro_avg/acc/pass@1": 0.5}] and run.best_step() == 3
    assert not start()[1] and "already has 3 steps" in capsys.readouterr().out


@pytest.mark.full
def test_a_run_that_is_cut_twice_loses_no_step_and_no_validation(tiny, tmp_path):
    """The first job is near its limit, and ends after a step. The second ends in the last validation."""
    (tmp_path / "judge.py").write_text(
        "import pathlib, time\n"
        "def judge(**arguments):\n"
        "    time.sleep(600 * pathlib.Path(__file__).with_name('hold').exists())\n"
        "    return 1\n"
    )
    (tmp_path / "hold").touch()
    settings = tiny_settings(tmp_path, tiny, SAVE_FREQ=3, TEST_FREQ=3, VAL_REWARD=f"{tmp_path}/judge.py:judge")
    with Launch(settings | {time_limit.END_TIME: int(time.time()) + 600}) as first:
        first.wait_until(first.run.saved_steps)
        first.launcher.terminate()
        first.ending()
    assert first.run.saved_steps() == [1] and not first.run.exported_steps()
    with Launch(settings) as second:
        second.wait_until(lambda: second.run.has_weights(3))
        second.launcher.terminate()
        assert "Resuming after step 1" in second.ending().printed
    assert second.run.owes_validation() and second.run.best() is None
    (tmp_path / "hold").unlink()
    run, printed = train(settings)
    assert "Resuming after step 3" in printed and "validation: pass@1 1.000" in printed and "step 4" not in printed
    assert [row["step"] for row in run.metrics()] == [1, 2, 3] and VALIDATION_OWED not in run.metrics()[-1]
    assert (run.best_step(), run.exported_steps()) == (3, [3]) and "1.000" in (run.weights(3) / "README.md").read_text()
    assert reference.relative_error(tiny[0], run, 3) < 0.01


@pytest.mark.parametrize(
    ("left", "saves", "is_refused"), [(170, False, True), (170, True, False), (9000, False, False)]
)
def test_a_job_that_reached_its_limit_without_progress_is_refused_when_it_comes_back(
    tmp_path, monkeypatch, left, saves, is_refused
):
    """The last case is a preemption, long before the limit."""
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    monkeypatch.setenv(time_limit.END_TIME, str(int(time.time()) + left))
    run = RunFolder(tmp_path)
    with pytest.raises(TandemError, match="SIGTERM"), time_limit.refusing_endless_requeues(run):
        if saves:
            run.weights(1).mkdir(parents=True)
        raise TandemError("Stopped by SIGTERM.")
    expected = pytest.raises(TandemError, match="requeued for ever") if is_refused else nullcontext()
    with expected, time_limit.refusing_endless_requeues(run):
        pass
