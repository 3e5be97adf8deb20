import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import ROLLOUT
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models.shapes import DEFAULT_SHAPES
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.training.launch import fit, pace
from tandem_rlvr.training.launch.preflight import Preflight
from tests.support.commands import fake_gpus
from tests.support.published import published_model
from tests.support.training import tiny_settings


@pytest.mark.parametrize(
    ("variables", "overrides"),
    [
        ({"ENGINE": "relay"}, []),
        ({"TRAIN_GPUS": 1}, []),
        ({"JUNIOR_REPLICAS": 2}, []),
        ({"JUNIOR_REPLICAS": 2, "SCHEDULE": "word"}, []),
        ({}, [f"+{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes=1000000000"]),
        ({"SCHEDULE": "word"}, [f"+{ROLLOUT}.engine_kwargs.vllm.attention_backend=FLASHINFER"]),
    ],
    ids=str,
)
def test_a_command_written_for_the_relay_gets_it(dry_run, variables, overrides):
    settings = dry_run("tandem_grpo", *overrides, PROFILE="two-gpu", **variables)
    assert (settings.engine, settings.trainer.n_gpus_per_node, settings.rollout.enforce_eager) == ("relay", 1, False)


@pytest.mark.parametrize(("gib", "engine"), [(80, "paired"), (32, "relay")])
def test_a_pair_must_leave_half_of_its_share_to_the_cache(dry_run, tmp_path, monkeypatch, gib, engine):
    fake_gpus(tmp_path, monkeypatch, gib, gib)
    assert dry_run("tandem_grpo", PROFILE="two-gpu").engine == engine


@pytest.fixture
def plan_for(tiny, tmp_path, monkeypatch):
    """Plan a run of two published models' shapes on so many GPUs of 80 GB, at the paper's lengths."""

    def plan_for(senior, junior, gpus, **variables):
        fake_gpus(tmp_path, monkeypatch, *[79.6] * gpus)
        files = {
            name: value for name, value in tiny_settings(tmp_path, tiny).items() if name.endswith(("FILES", "DIR"))
        }
        models = {"POLICY_MODEL": senior, "JUNIOR_MODEL": junior}
        folders = {name: published_model(tmp_path, model).name for name, model in models.items()}
        for name, value in (files | folders | variables).items():
            monkeypatch.setenv(name, str(value))
        return Preflight(dry=True).plan("tandem_grpo", [])

    return plan_for


@pytest.mark.parametrize(
    ("senior", "junior", "gpus", "variables", "expected"),
    [
        ("Qwen/Qwen3-4B", "Qwen/Qwen3-1.7B", 1, {"SCHEDULE": "word"}, ("paired", 1, False)),
        ("Qwen/Qwen3-4B", "Qwen/Qwen3-1.7B", 1, {"ENGINE": "relay"}, ("relay", 1, True)),
        ("Qwen/Qwen3-4B", "Qwen/Qwen3-1.7B", 2, {"ENGINE": "relay"}, ("relay", 1, False)),
        ("Qwen/Qwen3-4B", "Qwen/Qwen3-1.7B", 2, {"ENGINE": "relay", "TRAIN_GPUS": 2}, ("relay", 2, True)),
        ("Qwen/Qwen3.5-4B", "Qwen/Qwen3.5-2B", 2, {}, ("relay", 2, True)),
        ("Qwen/Qwen3.5-2B", "Qwen/Qwen3.5-2B", 1, {}, ("relay", 1, True)),
        ("google/gemma-3-4b-it", "google/gemma-3-1b-it", 2, {}, ("paired", 2, False)),
    ],
    ids=str,
)
def test_todays_pairs_fit_the_gpus_that_are_there(plan_for, senior, junior, gpus, variables, expected):
    plan = plan_for(senior, junior, gpus, **variables)
    settings = plan.settings
    assert (settings.engine, settings.trainers, settings.shares_gpus, settings.gpus_needed) == (*expected, gpus)
    assert fit.shortfalls(list(fit.on_gpus(plan.footprint, plan.gpus))) == []
    on_one_gpu = settings.engine_share + settings.shares_gpus * settings.frozen_share
    assert on_one_gpu == pytest.approx(settings.rollout.gpu_memory_utilization)


def test_all_of_a_models_experts_take_memory(plan_for):
    plan = plan_for("Qwen/Qwen3-30B-A3B", "Qwen/Qwen3-1.7B", 2)
    (update,) = (need for need in plan.needs if need.what == "GPU, update")
    assert not update.fits and update.needed > 16 * 30.5e9 / 2


def test_a_recurrent_state_makes_a_handoff_cost_half_a_wide_block():
    dense, recurrent = DEFAULT_SHAPES["Qwen/Qwen3-4B"], DEFAULT_SHAPES["Qwen/Qwen3.5-4B"]
    schedule = Schedule("chunk", chunk_size=4)
    assert [pace.reread_per_token(shape, schedule) for shape in (dense, recurrent)] == [0.5 + 8 / 8, 0.5 + 264 / 8]


@pytest.mark.parametrize(
    ("arm", "variables", "message"),
    [
        ("listener", {}, "reads the senior's ids"),
        ("tandem_grpo", {"JUNIOR_REFRESH": 2}, "JUNIOR_REFRESH would give it"),
        ("tandem_grpo", {"ENGINE": "paired"}, "another tokenizer"),
    ],
)
def test_a_junior_that_is_sent_text_is_refused_where_it_would_need_ids(
    dry_run, tiny, tmp_path, arm, variables, message
):
    junior = tiny_model(tmp_path / "junior", 2, further_words=["words"])
    with pytest.raises(TandemError, match=message):
        dry_run(arm, **tiny_settings(tmp_path, (tiny[0], junior), **variables))
