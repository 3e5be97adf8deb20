"""Further real runs."""

import pytest

from tests.support import reference
from tests.support.commands import read_lines
from tests.support.training import tiny_settings, train

pytestmark = pytest.mark.full


def test_without_the_savings_the_run_is_the_same(trained, tiny, tmp_path):
    run, _ = train(tiny_settings(tmp_path, tiny), "tandem.savings=false")
    assert {row["tandem/entropy_and_kl_rollout_frac"] for row in run.metrics()} == {1}
    assert reference.relative_error(tiny[0], run, 3) < 0.01
    for step in (1, 2):
        assert read_lines(run.rollouts_file(step)) == read_lines(trained.run.rollouts_file(step))


def test_on_two_ranks_the_savings_change_nothing_either(tiny, tmp_path):
    run, printed = train(tiny_settings(tmp_path, tiny, TRAIN_GPUS=2))
    assert "2 trainer(s)" in printed
    assert min(row["tandem/entropy_and_kl_rollout_frac"] for row in run.metrics()) < 1
    assert reference.relative_error(tiny[0], run, 3) < 0.01


def test_the_control_writes_alone_and_a_kl_term_gets_every_rollout(tiny, tmp_path):
    settings = tiny_settings(tmp_path, tiny, TOTAL_STEPS=2)
    run, _ = train(settings, "actor_rollout_ref.actor.use_kl_loss=true", arm="vanilla_grpo")
    for key in ("actor/tandem_senior_token_frac", "tandem/entropy_and_kl_rollout_frac"):
        assert {row[key] for row in run.metrics()} == {1}
    assert run.metrics()[-1]["actor/kl_loss"] > 0
