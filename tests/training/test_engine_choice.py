import pytest

from tandem_rlvr.core.variables import ROLLOUT
from tests.support.commands import fake_gpus


@pytest.mark.parametrize(
    ("variables", "overrides"),
    [
        ({"ENGINE": "relay"}, []),
        ({"TRAIN_GPUS": 1}, []),
        ({"JUNIOR_REPLICAS": 2}, []),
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
