import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.engines.choice import choose_engine
from tandem_rlvr.engines.options import extension_arguments
from tests.support.commands import fake_gpus


@pytest.mark.parametrize(
    ("schedule", "obstacle", "one_gpu", "engine"),
    [
        ("paragraph", None, False, "paired"),
        ("paragraph", "one has experts", False, "relay"),
        ("paragraph", None, True, "paired"),
        ("paragraph", "one has experts", True, "relay"),
        ("word", None, False, "paired"),
        ("word", "one has experts", False, "relay"),
    ],
)
def test_auto_follows_schedule_pair_and_hardware(schedule, obstacle, one_gpu, engine):
    assert choose_engine("auto", Schedule(schedule), obstacle, one_gpu)[0] == engine


@pytest.mark.parametrize(
    ("asked", "obstacle", "one_gpu", "message"),
    [
        ("paired", "one has experts", False, "has experts. Use the relay"),
        ("fast", None, False, "Unknown engine"),
    ],
)
def test_what_cannot_run_is_refused(asked, obstacle, one_gpu, message):
    with pytest.raises(TandemError, match=message):
        choose_engine(asked, Schedule(), obstacle, one_gpu)


@pytest.mark.parametrize(("capability", "backend"), [(9.0, None), (10.0, "FLASH_ATTN")])
def test_no_gpu_gets_flashinfers_attention(tmp_path, monkeypatch, capability, backend):
    fake_gpus(tmp_path, monkeypatch, 80, capability=capability)
    assert extension_arguments("gpu").get("attention_backend") == backend
    assert extension_arguments("gpu")["gdn_prefill_backend"] == "triton"
