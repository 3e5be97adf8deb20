import subprocess
import time

import numpy as np
import psutil
import pytest

from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.studies.miniature import summary
from tests.support.commands import environment, succeed
from tests.support.launches import living


@pytest.mark.full
def test_one_seed_of_the_study_resumes_after_a_kill_and_shows_the_effect(tmp_path):
    """Mask, junior, reward and weight sync must all be right for this."""
    command, first_run = (
        ["bash", "train/miniature.sh", "--out", tmp_path, "--seeds", "1"],
        tmp_path / "runs/grpo_seed_1",
    )
    with psutil.Popen(command, env=environment(), cwd=CHECKOUT, stdout=subprocess.DEVNULL) as study:
        while not RunFolder(first_run).saved_steps():
            assert study.poll() is None
            time.sleep(0.5)
        started = study.children(recursive=True)
        study.kill()
    deadline = time.monotonic() + 60
    while living(started) and time.monotonic() < deadline:
        time.sleep(0.5)
    assert "Resuming after step 10" in succeed(*command, LR=0, timeout=3600)  # the caller's LR must not reach it

    folders = {path.name.split("_")[0]: path for path in (tmp_path / "results").iterdir()}
    solo, handoff, surprise, shorthand = (
        {arm: np.mean(summary.per_problem(folder)[measure]) for arm, folder in folders.items()} for measure in range(4)
    )
    assert min(solo["tandem"], solo["grpo"]) > solo["before"] + 0.3 > solo["random"]
    assert handoff["tandem"] > max(handoff["grpo"], handoff["random"]) + 0.1
    assert surprise["tandem"] < surprise["before"] / 2
    assert shorthand["tandem"] < 0.1 < shorthand["before"]
    assert all((tmp_path / name).exists() for name in ("summary.md", "figure.png", "report.html"))
