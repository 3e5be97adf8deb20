"""Each family trains, syncs and saves on real verl and vLLM, with an unequal junior, or one that is sent text."""

import asyncio

import pytest
from safetensors.torch import load_file

from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models import oracle
from tandem_rlvr.models.families import is_for_vision
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import SPACE, tiny_model
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.studies.smoke.families import check_alone, check_pair, unequal_junior
from tandem_rlvr.training.progress.sampler_gap import JUNIOR_GAP, SAMPLER_GAP
from tests.support import reference
from tests.support.commands import read_lines, succeed
from tests.support.training import tiny_settings, train

pytestmark = pytest.mark.full
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CHANGES = {"llama": {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 64, "rope_theta": 1e4}}}
PROCESSORS = {
    "preprocessor_config.json": {"image_processor_type": "Qwen2VLImageProcessorFast"},
    "video_preprocessor_config.json": {"video_processor_type": "Qwen3VLVideoProcessor"},
}


def two_steps(folder, models, **changes):
    return tiny_settings(folder, models, **{"TOTAL_STEPS": 2, "SCHEDULE": "word"} | changes)


def require_saved_whole(senior, run, dtype, folder):
    """The save has the start's layout and an untouched vision tower, and an engine computes it as Transformers does."""
    saved = Model.find(str(run.weights(2)))
    before, after = (load_file(each.folder / "model.safetensors") for each in (senior, saved))
    assert before.keys() == after.keys() and saved.end_of_text_ids == senior.end_of_text_ids
    assert all(after[name].equal(weight.float()) for name, weight in before.items() if is_for_vision(name))
    assert "match" in asyncio.run(check_alone(saved, dtype, folder))


@pytest.mark.parametrize(
    ("first", "second", "engine"),
    [
        ("gemma3", "llama", "paired"),
        ("llama", "gemma3_text", "paired"),
        ("smollm3", "qwen3_moe", "relay"),
        ("qwen3_moe", "smollm3", "relay"),
        ("gemma3_text", "gemma3", "relay"),
    ],
)
def test_the_update_is_the_formulas(first, second, engine, tmp_path):
    senior = tiny_model(tmp_path / "senior", 1, first, **CHANGES.get(first, {}))
    junior = unequal_junior(tmp_path / "junior", second) if second == "llama" else tiny_model(tmp_path / "j", 2, second)
    run, _ = train(two_steps(tmp_path, (senior, junior), ENGINE=engine))
    assert reference.relative_error(senior, run, 2) < 0.01
    assert max(run.metrics()[0][JUNIOR_GAP], *(row[SAMPLER_GAP] for row in run.metrics())) < 1e-6
    if first in ("gemma3", "qwen3_moe"):  # Transformers holds their weights under other names than their files do.
        require_saved_whole(senior, run, "float32", tmp_path)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_qwen3_5_trains_on_a_relay_that_shares_the_trainers_place(lora_rank, tmp_path):
    models = [tiny_model(tmp_path / f"{seed}", seed, "qwen3_5", tie_word_embeddings=seed == 1) for seed in (1, 2)]
    for file, kind in PROCESSORS.items():  # With these, verl loads and saves a processor in the tokenizer's place.
        write_json(models[0].folder / file, kind | {"processor_class": "Qwen3VLProcessor"})
    variables = two_steps(tmp_path, models, SHARE_GPUS=1, LORA_RANK=lora_rank, MAX_RESPONSE=80, SCHEDULE="paragraph")
    # The trainer computes in float32, so that the formula can be checked, and the engines in bfloat16.
    precision = "+actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype=fp32"
    printed = succeed(
        "bash", "train/tandem_grpo.sh", "actor_rollout_ref.rollout.dtype=bfloat16", precision, **variables
    )
    assert "recurrent state" in printed and "share the trainers' GPUs" in printed
    run = RunFolder(variables["CKPT_DIR"])
    assert lora_rank or reference.relative_error(models[0], run, 2) < 0.01
    assert all(row[SAMPLER_GAP] < 1e-3 and row["actor/grad_norm"] > 0 for row in run.metrics())
    require_saved_whole(models[0], run, "bfloat16", tmp_path)
    assert (run.weights(2) / "processor_config.json").exists()


def test_a_junior_with_another_tokenizer_is_sent_text_and_the_trainer_sees_the_engines_ids(tiny, tmp_path):
    junior = tiny_model(tmp_path / "junior", 2, further_words=[f"{SPACE}other", "words"])
    run, printed = train(two_steps(tmp_path, (tiny[0], junior), SCHEDULE="paragraph", VAL_AS_TEAM=1))
    assert "is sent text" in printed and reference.relative_error(tiny[0], run, 2) < 0.01
    # The engine's log-probabilities are the trainer's only if both read the same ids after every handoff.
    assert max(run.metrics()[0][JUNIOR_GAP], *(row[SAMPLER_GAP] for row in run.metrics())) < 1e-6
    records = read_lines(run.rollouts_file(1))
    assert any("words" in each["text"] for each in records)
    assert any("0, 1" in str(each["senior_mask"]) for each in records)
    for each in records:
        assert max(each["token_ids"]) < tiny[0].token_count
        assert each["senior_mask"] == oracle.authors(each["token_ids"], Schedule(), each["seed"], tiny[0].tokenizer)


def test_a_360m_senior_trains_with_a_135m_junior_on_the_paired_engine(tmp_path):
    names = {
        f"{role}_MODEL": f"HuggingFaceTB/SmolLM2-{size}M-Instruct" for role, size in (("POLICY", 360), ("JUNIOR", 135))
    }
    sizes = {"TOTAL_STEPS": 1, "SAVE_FREQ": 0, "TEST_FREQ": 0, "ROLLOUT_N": 4}
    succeed("bash", "train/tandem_grpo.sh", PROFILE="cpu", SCHEDULE="word", CKPT_DIR=tmp_path / "run", **names, **sizes)
    run = RunFolder(tmp_path / "run")
    assert run.description()["settings"]["tandem"]["team"]["engine"] == "paired"
    (row,) = run.metrics()
    assert row["actor/grad_norm"] > 0 and max(row[JUNIOR_GAP], row[SAMPLER_GAP]) < 0.01
    senior, junior = map(Model.find, names.values())
    assert "agree with Transformers" in asyncio.run(check_pair(senior, junior, "float32", tmp_path))
