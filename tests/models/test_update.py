"""The estimate of the update's memory, against the real trainer on small models and FSDP at the paper's size."""

import json
import sys

import pytest

from tandem_rlvr.models.model import CPU_MODEL, Model
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.models.update import Update, tree_pays
from tests.support.commands import succeed

pytestmark = pytest.mark.stack
LONG, SHORT = {"tokens": 2100, "prompt": 70, "response": 630}, {"tokens": 32, "prompt": 8, "response": 24}
AS_ON_A_CPU = {"dtype": "fp32", "checkpointing": False}
CASES = {  # the vocabulary, and the rest. Each has its peak at another moment
    "logits": (8192, LONG),
    "adapter": (8192, LONG | {"lora_rank": 8}),
    "activations": (100, LONG | AS_ON_A_CPU),
    "shared prefixes": (100, AS_ON_A_CPU | {"tokens": 8 * 400, "prompt": 300, "response": 100, "shared_tokens": 300}),
    "embedding": (40_000, SHORT),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    from tandem_rlvr.models.tiny import tiny_model

    folder, sizes = tmp_path_factory.mktemp("update"), {"intermediate_size": 512, "num_hidden_layers": 3}
    models = [
        tiny_model(folder / name, 1, vocab_size=vocabulary, tie_word_embeddings=True, **sizes)
        for name, (vocabulary, _) in CASES.items()
    ]
    cases = [case | {"folder": model.name} for model, (_, case) in zip(models, CASES.values(), strict=True)]
    peaks = json.loads(succeed(sys.executable, "-m", "tests.support.update_memory", json.dumps(cases)).splitlines()[-1])
    return dict(zip(CASES, zip(models, peaks, strict=True), strict=True))


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_the_estimate_is_within_a_tenth_of_the_real_trainers_peak(measured, name):
    (model, peak), (_, case) = measured[name], CASES[name]
    shape, rows = Shape.of(model), case["tokens"] // (case["prompt"] + case["response"])
    distinct = case["tokens"] - (rows - 1) * case.get("shared_tokens", 0)
    shares = tree_pays(distinct, case["tokens"], shape.width)
    assert shares == (name == "shared prefixes")
    update = Update(
        shape,
        distinct,
        scored_tokens=rows * case["response"],
        number_bytes=4 if "dtype" in case else 2,
        lora_rank=case.get("lora_rank", 0),
        checkpointing=case.get("checkpointing", True),
        shares_prefixes=shares,
    )
    print(f"{name}: {update.peak / peak:.3f}")
    assert update.peak == pytest.approx(peak, rel=0.1)


@pytest.mark.full
@pytest.mark.parametrize("trainers", [1, 2])
def test_at_the_papers_size_it_is_within_a_twentieth_of_fake_tensors_peak(trainers):
    from tests.support.fake_update import QWEN, peak_bytes

    estimate, peak = Update(QWEN, 10_000, 9_000, 2, trainers).peak, peak_bytes(10_000, 9_000, trainers)
    print(f"{trainers} trainer(s): {estimate / 2**30:.1f} against {peak / 2**30:.1f} GiB")
    assert estimate == pytest.approx(peak, rel=0.05)


@pytest.mark.full
def test_the_cpu_models_shape_is_that_of_its_pinned_revision():
    assert Shape.of(Model.find(CPU_MODEL)) == DEFAULT_SHAPES[CPU_MODEL]
