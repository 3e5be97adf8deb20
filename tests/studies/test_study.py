import subprocess
import time

import psutil
import pytest

from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.recipes.miniature import tandem_study
from tandem_rlvr.runs.folder import RunFolder
from tests.support.commands import environment, succeed
from tests.support.launches import living


@pytest.mark.full
def test_one_seed_of_the_study_resumes_after_a_kill_and_shows_the_effect(tmp_path):
    """Mask, junior, reward and weight sync must all be right for this."""
    command, first_run = (
        ["bash", "train/miniature.sh", "--out", tmp_path, "--seeds", "4"],
        tmp_path / "runs/grpo_seed_4",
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

    rows = read_json(tmp_path / "tables/results.json")["rows"]
    figures = {(row["measure"], row["junior"], row["arm"]): row["value"] for row in rows}
    arms = ("before", "grpo", "tandem", "random")
    solo = {arm: figures["solo pass@1", None, arm] for arm in arms}
    assert min(solo["tandem"], solo["grpo"]) > solo["before"] + 30 > solo["random"]
    for junior in ("junior", "stranger"):
        handoff, surprise = ({arm: figures[name, junior, arm] for arm in arms} for name in tandem_study.SHOWN[1:])
        assert handoff["tandem"] > max(handoff["grpo"], handoff["random"]) + 10
        assert surprise["tandem"] < surprise["before"] / 2
    table = {line.split(" | ")[0]: line.split(" | ")[-1] for line in (tmp_path / "summary.md").read_text().splitlines()}
    assert float(table["| tandem"].split()[0]) < 10 < float(table["| before"].split()[0])  # in shorthand
    assert all((tmp_path / name).exists() for name in ("figure.png", "report.html"))
    succeed("pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex", cwd=tmp_path / "tables")
    assert "== " not in succeed(*command)  # nothing is left to run
