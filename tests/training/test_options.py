"""Real runs with the options on."""

from types import SimpleNamespace

import pytest
import torch

from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tests.support import reference
from tests.support.commands import read_lines
from tests.support.launches import Launch, shared_memory
from tests.support.training import tiny_settings, train

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def resampled(tiny, tmp_path_factory):
    """A junior weight, dynamic sampling and validation as a team. From step 4 on, the reward pays nothing."""
    folder = tmp_path_factory.mktemp("resampled")
    (folder / "own.py").write_text(
        "from pathlib import Path\n"
        "def even(data_source, solution_str, ground_truth, extra_info):\n"
        "    paying = not (Path(__file__).parent / 'run/rollouts/step_3.jsonl').exists()\n"
        "    return paying and extra_info['index'] % 3 != 0 and len(solution_str) % 2 == 0\n"
    )
    options = {"JR_TKN_WEIGHT": 0.3, "DYNAMIC_SAMPLING": 1, "MAX_GEN_BATCHES": 7, "VAL_AS_TEAM": 1, "SAVE_FREQ": 3}
    settings = tiny_settings(folder, tiny, SCHEDULE="word", TOTAL_STEPS=4, REWARD=f"{folder}/own.py:even", **options)
    with Launch(settings) as launch:
        ending = launch.ending(900)
    return SimpleNamespace(run=launch.run, rows=launch.run.metrics(), ending=ending)


def test_a_fractional_junior_weight_gives_the_weighted_update(resampled, tiny):
    assert reference.relative_error(tiny[0], resampled.run, 3, junior_weight=0.3) < 0.01
    for other in (0, 1):
        assert reference.relative_error(tiny[0], resampled.run, 3, junior_weight=other) > 0.1
    for metric in ("rollout_corr/k3_kl", "tandem/sampler_gap"):  # on the junior's tokens they would be large
        assert abs(resampled.rows[0][metric]) < 1e-6


def test_dynamic_sampling_trains_on_full_batches_of_mixed_groups(resampled):
    assert [row["step"] for row in resampled.rows] == [1, 2, 3]
    assert max(row["tandem/sampled_groups"] for row in resampled.rows) > 4
    for step in (1, 2, 3):
        rewards = torch.tensor([record["reward"] for record in reference.trained_records(resampled.run, step)])
        dropped = read_lines(resampled.run.rollouts_file(step))[24:]
        assert len(dropped) == 6 * (resampled.rows[step - 1]["tandem/sampled_groups"] - 4)
        assert all(record["group"] is record["advantage"] is None for record in dropped)
        assert (rewards.view(4, 6).std(1) > 0).all()


def test_dynamic_sampling_stops_at_its_bound(resampled):
    assert resampled.ending.status and "Only 0 of 28 groups had differing rewards" in resampled.ending.printed
    assert "Of 168 rollouts: " in resampled.ending.printed and "% truncated" in resampled.ending.printed


def test_the_team_is_validated_beside_the_senior(resampled):
    row = resampled.rows[1]
    assert {"val-core/macro_avg/acc/pass@4", "val-team/macro_avg/acc/pass@4"} <= row.keys()
    assert row["val-team/truncated_frac"] != row["val-aux/truncated_frac"]  # other writers wrote other texts
    assert "as a team: pass@1" in resampled.ending.printed


@pytest.fixture(scope="module")
def adapted(tiny, tmp_path_factory):
    """A LoRA run of two steps under OFFLOAD, which is resumed, and whose senior's engine is then killed."""
    settings = tiny_settings(
        tmp_path_factory.mktemp("lora"), tiny, SCHEDULE="word", LORA_RANK=4, LR=5e-3, OFFLOAD="true"
    )
    train(settings | {"TOTAL_STEPS": 2})
    before = shared_memory()
    with Launch(settings | {"TOTAL_STEPS": 1000}) as launch:
        launch.wait_for_step(3)
        (engine,) = launch.named("VLLM::EngineCore")
        engine.kill()
        return SimpleNamespace(run=launch.run, ending=launch.ending(), files=shared_memory() - before)


@pytest.mark.full
def test_an_adapter_is_saved_as_the_model_that_was_trained(adapted, tiny):
    saved, base = oracle.load(Target.find(str(adapted.run.path)).model), oracle.load(tiny[0])
    for (name, after), before in zip(saved.named_parameters(), base.parameters(), strict=True):
        change = (after - before).detach()
        assert torch.linalg.matrix_rank(change, rtol=1e-3) == 4 if "proj" in name else not change.any()
    logged, records = adapted.run.metrics()[2], read_lines(adapted.run.rollouts_file(3))
    at_step_2 = oracle.load(Model.find(str(adapted.run.weights(2))))
    assert reference.entropy(at_step_2, records) == pytest.approx(logged["actor/entropy"], abs=1e-3)
    assert reference.entropy(base, records) != pytest.approx(logged["actor/entropy"], abs=3e-3)
    assert logged["rollout_corr/k3_kl"] < 1e-6


@pytest.mark.full
def test_a_dead_senior_engine_ends_the_run(adapted):
    assert adapted.ending.status and "The senior's engine failed" in adapted.ending.printed
    assert (adapted.ending.survivors, adapted.files) == ([], set())


@pytest.mark.full
def test_without_the_savings_the_run_is_the_same(trained, tiny, tmp_path):
    run, _ = train(tiny_settings(tmp_path, tiny), "tandem.savings=false")
    assert {row["tandem/entropy_and_kl_rollout_frac"] for row in run.metrics()} == {1}
    assert reference.relative_error(tiny[0], run, 3) < 0.01
    for step in (1, 2):
        assert read_lines(run.rollouts_file(step)) == read_lines(trained.run.rollouts_file(step))
