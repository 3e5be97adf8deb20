"""Real runs that are stopped from outside, two of them side by side."""

import signal
import subprocess
from statistics import fmean
from types import SimpleNamespace

import pytest

from tests.support import reference
from tests.support.commands import read_lines
from tests.support.launches import Launch, shared_memory
from tests.support.training import tiny_settings

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def neighbours(tiny, tmp_path_factory):
    """kl_reg and grpo_g16 at once, under the two control rewards. One gets Ctrl-C, and later the other SIGTERM."""

    def launch(arm, **changes):
        return Launch(tiny_settings(tmp_path_factory.mktemp(arm), tiny, TOTAL_STEPS=1000, **changes), arm=arm)

    before = shared_memory()
    with (
        launch("kl_reg", KL_COEF=0.5, REWARD="random") as kl,
        launch("grpo_g16", ROLLOUT_N="", REWARD="format") as g16,
    ):
        kl.wait_for_step(1)
        g16.wait_for_step(2)
        kl.wait_for_step(4)
        kl.launcher.send_signal(signal.SIGINT)
        interrupted = kl.ending()
        g16.wait_for_step(len(g16.run.metrics()) + 2)
        g16.launcher.terminate()
        endings = {"Ctrl-C": interrupted, "SIGTERM": g16.ending()}
    return SimpleNamespace(kl=kl.run, g16=g16.run, endings=endings, files=shared_memory() - before)


@pytest.mark.parametrize("cause", ["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_its_own_run_wholly_and_no_other(neighbours, cause):
    ending = neighbours.endings[cause]
    assert ending.status and f"by {cause}" in ending.printed
    assert (ending.survivors, neighbours.files) == ([], set())


def test_runs_on_one_host_keep_to_their_own_weights(neighbours):
    assert max(row["rollout_corr/k3_kl"] for run in (neighbours.kl, neighbours.g16) for row in run.metrics()) < 0.02


def test_the_kl_arm_makes_the_papers_update_on_every_rollout(neighbours, tiny):
    for key in ("actor/tandem_senior_token_frac", "tandem/entropy_and_kl_rollout_frac"):
        assert {row[key] for row in neighbours.kl.metrics()} == {1}
    assert reference.relative_error(tiny[0], neighbours.kl, 2, kl_coef=0.5) < 0.01
    assert reference.relative_error(tiny[0], neighbours.kl, 2) > 0.1


def test_a_random_reward_pays_half_while_validation_keeps_the_true_grader(neighbours):
    rows = neighbours.kl.metrics()
    assert 0.35 < fmean(row["critic/score/mean"] for row in rows) < 0.65
    assert rows[1]["val-core/macro_avg/acc/pass@4"] == rows[1]["tandem/sampled_accuracy"] == 0


def test_the_g16_arm_samples_groups_of_16(neighbours):
    assert len(read_lines(neighbours.g16.rollouts_file(1))) == 4 * 16
    assert "reward       format" in neighbours.endings["SIGTERM"].printed


def test_a_full_disk_ends_the_run_and_is_named(tiny, tmp_path):
    """On a small file system that only this launch sees. It has room for one save and half of the next."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces")
    settings = tiny_settings(tmp_path, tiny, SAVE_FREQ=1, CHECK_FIT=0)
    settings["CKPT_DIR"].mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs "$CKPT_DIR"; "$@"; status=$?; ls "$CKPT_DIR"/*/complete; exit $status'
    before = shared_memory()
    small_disk = ["unshare", "--map-root-user", "--mount", "bash", "-c", script, "bash"]
    with Launch(settings, arm="vanilla_grpo", before=small_disk) as launch:
        launch.wait_until(lambda: "step 1/3" in launch.output.read_text())
        ending = launch.ending()
    assert ending.status and f"The disk that holds {launch.run.path} is full" in ending.printed
    assert ending.printed.endswith("global_step_1/complete\n")
    assert (ending.survivors, shared_memory() - before) == ([], set())
