"""Real runs that meet each way of failing open."""

import re
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest
import torch

from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.folder import RunFolder
from tests.support import reference
from tests.support.commands import read_lines, run
from tests.support.launches import Launch, shared_memory
from tests.support.training import FLOAT32, probe, tiny_settings

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def killed(trained, tmp_path_factory):
    """A copy of the shared run goes on to step 5. In the middle of that step's save, its launcher gets SIGKILL."""
    folder = shutil.copytree(trained.run.path, tmp_path_factory.mktemp("killed") / "run", symlinks=True)
    settings, before = trained.settings | {"CKPT_DIR": folder, "TOTAL_STEPS": 5, "SAVE_FREQ": 5}, shared_memory()
    with Launch(settings) as launch:
        launch.wait_for_step(4)
        (trainer,) = launch.named("ray::WorkerDict")
        launch.wait_until(lambda: any(launch.run.resume_state(5).glob("actor/*.pt")))
        trainer.suspend()
        second = run("bash", "train/tandem_grpo.sh", *FLOAT32, **settings)
        launch.launcher.kill()
        ending = launch.ending()
    return SimpleNamespace(
        settings=settings,
        second=second,
        ending=ending,
        files=shared_memory() - before,
        weights=sorted(path.name for path in folder.glob("hf/*")),
        step_4=read_lines(launch.run.rollouts_file(4)),
    )


@pytest.fixture(scope="module")
def resumed(killed):
    """That run, resumed for one step and then taken into faults."""
    before = shared_memory()
    result, seen = probe(killed.settings | {"TOTAL_STEPS": 4}, "relay_faults")
    run, left = RunFolder(killed.settings["CKPT_DIR"]), shared_memory() - before
    return SimpleNamespace(run=run, result=result, seen=seen, ended=time.time(), left_in_shared_memory=left)


def test_a_killed_launcher_takes_all_its_processes_with_it(killed):
    assert (killed.ending.survivors, killed.files) == ([], set())
    assert killed.weights == ["global_step_2", "global_step_3"]


def test_a_second_launch_into_a_live_folder_is_refused(killed):
    assert killed.second.returncode and "Another launch is training" in killed.second.stderr


def test_a_resumed_run_keeps_its_optimiser_its_seeds_and_its_place_in_the_data(killed, resumed, tiny):
    assert resumed.seen["resumed_from"] == 3
    assert [row["step"] for row in resumed.run.metrics()] == [1, 2, 3, 4]
    assert read_lines(resumed.run.rollouts_file(4)) == killed.step_4
    problems = {record["problem_id"] for step in range(1, 5) for record in read_lines(resumed.run.rollouts_file(step))}
    assert len(problems) == 16
    assert reference.relative_error(tiny[0], resumed.run, 4) < 0.01


def test_the_seniors_engine_has_the_new_weights_and_no_stale_cache(resumed, tiny):
    def largest_gap(rollouts, step):
        model, gaps = oracle.load(Model.find(str(resumed.run.weights(step)))), []
        for rollout in rollouts:
            with torch.no_grad():
                logits = model(torch.tensor([rollout["prompt_ids"]])).logits[0, -1, : len(tiny[0].tokenizer)]
            gaps.append(abs(logits.log_softmax(-1)[rollout["token_ids"][0]] - rollout["logprobs"][0]))
        return max(gaps)

    before, after = resumed.seen["before"], resumed.seen["after"]
    assert before[0]["cached_tokens"] > 0 == after[0]["cached_tokens"]
    assert max(largest_gap(before, 3), largest_gap(after, 4)) < 1e-3
    assert largest_gap(after, 3) > 1e-2


def test_a_batch_without_reward_variance_is_survived(resumed):
    assert resumed.seen["no_reward_variance"] == {"actor/grad_norm": 0, "actor/pg_loss": 0}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("reward_raised", "The reward failed on train/.*ZeroDivisionError"),
        ("grader_failed", "The grader timed out or failed on 24 of the last"),
        ("gradient_not_finite", "A gradient is not finite"),
        ("mask_lost", "mask that reached the loss is not the one that the recipe gave"),
        ("sync_skipped", "holds the weights of step"),
        ("wrong_step_saved", "senior's engine and its trainer disagree.* was due to be saved, and has not been"),
        ("gap_persists", "senior's engine and its trainer disagree.* 3 such steps in a row"),
        ("junior_wrong", "junior's engine does not compute what Transformers does"),
        ("senior_altered", "senior's engine holds other weights than its trainer sent, in layer 1."),
        ("junior_silent", "has become plain GRPO"),
        ("junior_changed", "junior's weights have changed"),
    ],
)
def test_each_fault_raises_out_of_the_step_with_its_cause(resumed, fault, cause):
    assert re.search(cause, resumed.seen[fault])


def test_one_step_over_the_bound_does_not_stop_the_run(resumed):
    assert resumed.seen["one_wrong_step"] == "no error"


def test_the_junior_is_checked_again_after_a_resume_and_wandb_goes_on(resumed, trained):
    assert ["tandem/junior_gap" in row for row in resumed.run.metrics()] == [True, False, False, True]
    ids = [path.name.rpartition("-")[2] for path in resumed.run.path.glob("wandb/offline-run-*")]
    assert ids == 3 * [trained.run.description()["wandb_id"]]


def test_a_dead_junior_ends_the_run_and_all_its_processes(resumed):
    assert resumed.result.returncode
    assert "The junior's engine failed" in resumed.result.stderr
    assert resumed.ended - resumed.seen["killed_at"] < 60
    alive = [process for process in psutil.process_iter(["status"]) if process.pid in resumed.seen["processes"]]
    assert [process for process in alive if process.info["status"] != "zombie"] == []
    assert resumed.left_in_shared_memory == set()


def test_the_sync_socket_is_this_clusters_own(resumed):
    """Without the patch it is named after the job id alone, which every fresh cluster shares."""
    assert re.search(r"zmq-[0-9a-f]{12}-01000000-", resumed.seen["sync_socket"])


@pytest.fixture(scope="module")
def paired(tiny, tmp_path_factory):
    """The word schedule, with every weight of the engine overwritten by NaN whenever it sleeps."""
    settings = tiny_settings(tmp_path_factory.mktemp("paired"), tiny, SCHEDULE="word")
    result, seen = probe(settings, "paired_sleep", "actor_rollout_ref.rollout.free_cache_engine=true")
    return SimpleNamespace(run=RunFolder(settings["CKPT_DIR"]), result=result, seen=seen)


def test_the_paired_engine_trains_the_senior_and_restores_the_junior_after_each_sleep(paired, tiny):
    assert "engine       paired" in paired.result.stdout
    assert paired.seen["intact_asleep"] == [False]
    for record in read_lines(paired.run.rollouts_file(3)):
        assert record["senior_mask"] == oracle.authors(
            record["token_ids"], Schedule("word"), record["seed"], tiny[0].tokenizer
        )
    assert max(row["rollout_corr/k3_kl"] for row in paired.run.metrics()) < 0.02
    assert reference.relative_error(tiny[0], paired.run, 3) < 0.01


def test_a_batch_without_senior_tokens_is_survived(paired):
    assert paired.seen["no_senior_tokens"] == {"actor/grad_norm": 0, "actor/pg_loss": 0}
    assert paired.seen["afterwards"]["actor/grad_norm"] > 0


def test_a_changed_junior_inside_the_pair_ends_the_run(paired):
    assert paired.result.returncode and "junior's weights have changed" in paired.result.stderr
