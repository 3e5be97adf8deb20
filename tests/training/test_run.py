"""What one real run of the launcher leaves behind."""

import json
import math
import re
import shutil
import sys

import pytest
import torch

from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tests.support import reference
from tests.support.commands import read_lines, run, succeed
from tests.support.launches import listening_on
from tests.support.proxy import recording_proxy
from tests.support.training import FLOAT32

pytestmark = pytest.mark.stack


def test_the_weights_are_those_of_senior_only_grpo(trained, tiny):
    assert reference.relative_error(tiny[0], trained.run, 3) < 0.01
    assert reference.relative_error(tiny[0], trained.run, 3, junior_weight=1) > 0.3


def test_the_savings_were_in_use_and_the_metrics_say_so(trained):
    for row in trained.run.metrics():
        assert row["tandem/entropy_and_kl_rollout_frac"] == max(0.25, row["tandem/mixed_group_frac"])
    assert min(row["tandem/entropy_and_kl_rollout_frac"] for row in trained.run.metrics()) < 1


def test_rollouts_follow_the_schedule_and_keep_their_reward_whoever_ends_them(trained, tiny):
    for row in trained.run.metrics():
        records = read_lines(trained.run.rollouts_file(row["step"]))
        masks = [record["senior_mask"] for record in records]
        assert masks == [oracle.authors(r["token_ids"], Schedule(), r["seed"], tiny[0].tokenizer) for r in records]
        assert len({record["seed"] for record in records}) == 24
        assert any(record["reward"] and not record["senior_mask"][-1] for record in records)
        assert row["critic/score/mean"] == pytest.approx(sum(record["reward"] for record in records) / 24)
        assert row["actor/tandem_senior_token_frac"] == sum(map(sum, masks)) / sum(map(len, masks))


def test_each_step_is_logged_once_with_every_metric(trained):
    rows = trained.run.metrics()
    assert [row["step"] for row in rows] == [1, 2, 3]
    for row in rows:
        for key in ("tandem/handoffs_per_rollout", "tandem/cache_hit_rate", "actor/entropy", "actor/grad_norm"):
            assert 0 < row[key] < math.inf
        assert 0 <= row["tandem/truncated_frac"] <= 1
        assert sum(row[f"tandem/answer_by_{who}_frac"] for who in ("senior", "junior", "both", "nobody")) == 1
    assert ["val-core/macro_avg/acc/pass@4" in row for row in rows] == [False, True, True]


def test_the_sampler_keeps_up_with_the_trainer(trained):
    """The tiny model's output layer is wider than its tokenizer, so both must leave out the same ids."""
    for row in trained.run.metrics():
        assert max(row["rollout_corr/k3_kl"], row["tandem/sampler_gap"]) < 1e-6


def test_the_junior_is_checked_in_the_first_step_alone(trained):
    first, *later = (row.get("tandem/junior_gap") for row in trained.run.metrics())
    assert first < 1e-6 and later == [None, None]


def test_the_folder_describes_the_run_and_names_its_best_save(trained, tiny):
    description, best = trained.run.description(), json.loads((trained.run.path / "best.json").read_text())
    assert description["versions"]["verl"] == "0.9.1"
    assert description["models"]["junior"]["revision"] == tiny[1].revision
    assert description["data"]["train"]["problems"] == 24
    assert (best["step"], best["value"], best["path"]) == (2, 0, str(trained.run.weights(2)))
    assert Model.find(best["path"]).vocabulary_hash == tiny[0].vocabulary_hash
    assert sorted(path.name for path in trained.run.path.glob("global_step_*")) == ["global_step_3"]
    assert list(trained.run.path.glob("wandb/offline-run-*"))


def test_the_terminal_shows_settings_steps_and_results_but_no_noise(trained):
    assert len(re.findall(r"^step \d/3 .* senior .* left 0:", trained.printed, re.M)) == 3
    assert "schedule     paragraph" in trained.printed and "Best checkpoint:" in trained.printed
    assert len(trained.printed.splitlines()) < 30 < len(trained.run.log_file.read_text().splitlines())


def test_the_run_contacted_no_other_host(trained):
    """Its models are local, so not even the Hub. The proxy would have seen any web request."""
    peers = {remote.ip.removeprefix("::ffff:") for _, _, remote in trained.sockets if remote}
    assert trained.web_requests == [] and "127.0.0.1" in peers and peers <= {"127.0.0.1", "::1"}
    with recording_proxy() as (variables, asked):
        run(sys.executable, "-c", "import requests; requests.get('http://host.invalid')", **variables)
    assert asked == ["GET http://host.invalid/ HTTP/1.1"]


def test_nothing_listens_beyond_loopback(trained):
    assert listening_on(trained.sockets) == {"127.0.0.1"}


def test_no_engine_has_an_http_server(trained):
    """Any user of the node could reach one. Each port of the senior's actor was asked for vLLM's list of models."""
    assert trained.http_servers == set()


def test_the_estimate_of_host_memory_is_within_a_tenth_of_the_peak(trained):
    estimate = float(re.search(r"host memory +([\d.]+) of", trained.printed)[1])
    assert estimate == pytest.approx(trained.peak_memory / 2**30, rel=0.1)


def test_saved_weights_load_in_the_precision_that_they_have(trained, tmp_path):
    from transformers import AutoModelForCausalLM

    from tandem_rlvr.training.backend import export

    export.set_precision(shutil.copytree(trained.run.weights(3), tmp_path / "half"), "bfloat16")
    whole, half = (AutoModelForCausalLM.from_pretrained(path) for path in (trained.run.weights(3), tmp_path / "half"))
    assert (whole.dtype, half.dtype) == (torch.float32, torch.bfloat16)
    assert half.lm_head.weight.equal(whole.lm_head.weight.bfloat16())
    assert (tmp_path / "half/model.safetensors").stat().st_size < 2.1 * half.num_parameters()


def test_a_rerun_does_not_redo_or_mix_runs(trained):
    launcher = ("bash", "train/tandem_grpo.sh", *FLOAT32)
    assert "already has 3 steps" in succeed(*launcher, **trained.settings)
    changed = run(*launcher, **trained.settings | {"LR": 0.5})
    assert changed.returncode and "LR (actor_rollout_ref.actor.optim.lr): was 0.001, now 0.5" in changed.stderr
    assert len(trained.run.metrics()) == 3


def test_the_junior_still_samples_as_its_checkpoint_would(trained, tiny):
    """Its tokens in the last step are as likely under the checkpoint as sampling from it makes them."""
    junior, known, gaps = oracle.load(tiny[1]), len(tiny[1].tokenizer), []
    for record in read_lines(trained.run.rollouts_file(3)):
        tokens, by_junior = record["token_ids"], torch.tensor(record["senior_mask"]) == 0
        with torch.no_grad():
            logits = junior(torch.tensor([record["prompt_ids"] + tokens])).logits[0, -len(tokens) - 1 : -1, :known]
        logprobs = (logits / 0.9).log_softmax(-1)
        gaps += (logprobs[range(len(tokens)), tokens] - (logprobs.exp() * logprobs).sum(-1))[by_junior].tolist()
    assert abs(torch.tensor(gaps).mean()) < 4 * torch.tensor(gaps).std() / len(gaps) ** 0.5
