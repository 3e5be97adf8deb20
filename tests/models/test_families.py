"""Each kind of model that training admits is computed alike by the engine, the trainer and plain Transformers."""

import asyncio
import json
import shutil
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models import oracle
from tandem_rlvr.models.families import FAMILIES, ROTARY_SCALINGS, is_for_vision, require_tested_family
from tandem_rlvr.models.model import Model, config_class
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.studies.smoke.families import check_alone, check_pair, unequal_junior
from tandem_rlvr.training.launch import launcher
from tests.support.commands import succeed
from tests.support.published import PUBLISHED, published_model
from tests.support.training import tiny_settings

STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 1024}
SCALED = [
    ("llama", {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED}),
    ("llama", {"rope_type": "linear", "factor": 4.0}),
    ("qwen2", {"rope_type": "default"}),
    ("qwen3", {"rope_type": "yarn", **STRETCHED}),
]
ADMITTED = [*SCALED, *((family, None) for family in ("qwen3_moe", "qwen3_5", "gemma3_text", "gemma3", "smollm3"))]
SHARED = list(range(1, 16))  # longer than the tiny Gemma's window
SEQUENCES = [[*SHARED, 4, 5], [*SHARED, 6], [7, 2, 3], [*SHARED[:9], 30, 31, 32, 33, 34, 35]]


def name_of(kind):
    return f"{kind[0]}-{kind[1]['rope_type']}" if kind[1] else kind[0]


@pytest.fixture(scope="module", params=ADMITTED, ids=name_of)
def model(request, tmp_path_factory):
    family, rotary = request.param
    changes = {"rope_parameters": rotary | {"rope_theta": 1e4}} if rotary else {}
    return tiny_model(tmp_path_factory.mktemp(family), 1, family, **changes)


def test_all_that_is_admitted_is_among_the_cases():
    assert {family for family, _ in ADMITTED} == set(FAMILIES)
    assert {rotary["rope_type"] for _, rotary in SCALED} == set(ROTARY_SCALINGS)


@pytest.mark.parametrize("width", [1, 100], ids=["each by itself", "as a tree"])
@pytest.mark.parametrize("model", [kind for kind in ADMITTED if kind[0] != "qwen3_5"], indirect=True, ids=name_of)
def test_packing_leaks_nothing(model, width):
    from tandem_rlvr.training.backend.worker import packed_attention

    require_tested_family(model)
    network = oracle.load(model)
    expected = torch.cat([network(torch.tensor([sequence])).logits for sequence in SEQUENCES], dim=1)
    inputs = {
        "input_ids": torch.tensor([[token for sequence in SEQUENCES for token in sequence]]),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in SEQUENCES])[None],
    }
    inputs |= packed_attention.laid_out(inputs, list(map(len, SEQUENCES)), width)
    assert isinstance(inputs["layout"], list) == (width == 1)
    network.config.get_text_config()._attn_implementation = packed_attention.NAME
    torch.testing.assert_close(network(**inputs, use_cache=False).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.stack
def test_verls_packing_of_linear_attention_leaks_until_it_is_mended(tmp_path):
    model = tiny_model(tmp_path, 1, "qwen3_5")
    gaps = json.loads(succeed(sys.executable, "-m", "tests.support.packed_linear", model.folder).splitlines()[-1])
    assert gaps["as_it_comes"] > 0.1 and gaps["mended"] < 1e-4


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_configs_parameters_are_counted(name, tmp_path):
    require_tested_family(model := published_model(tmp_path, name))
    shape, config = Shape.of(model), config_class(model.config["model_type"]).from_pretrained(model.folder)
    with torch.device("meta"):
        network = (AutoModelForImageTextToText if shape.vision_parameters else AutoModelForCausalLM).from_config(config)
    vision = sum(weight.numel() for key, weight in network.named_parameters() if is_for_vision(key))
    assert shape.parameters == pytest.approx(network.num_parameters() - vision, rel=0.001)
    assert shape.vision_parameters == pytest.approx(vision, rel=0.02)
    assert shape == DEFAULT_SHAPES.get(name, shape)


def test_the_sizes_that_vllm_and_the_models_cards_give(tmp_path):
    assert Shape.of(published_model(tmp_path, "Qwen/Qwen3-30B-A3B")).active_parameters == pytest.approx(3.3e9, rel=0.02)
    assert [DEFAULT_SHAPES[f"Qwen/Qwen3.5-{size}"].cache_block for size in ("4B", "2B")] == [528, 544]


@pytest.mark.full
def test_the_engine_computes_what_transformers_does(model, tmp_path):
    dtype = "bfloat16" if Shape.of(model).linear else "float32"  # vLLM's linear attention takes no float32.
    assert "match Transformers" in asyncio.run(check_alone(model, dtype, tmp_path))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param("gemma3", "smollm3", marks=pytest.mark.stack),
        pytest.param("smollm3", "qwen2", marks=pytest.mark.full),
        pytest.param("qwen2", "llama", marks=pytest.mark.full),
        pytest.param("gemma3_text", "gemma3", marks=pytest.mark.full),
    ],
)
def test_an_unequal_pair_computes_what_transformers_does(first, second, tmp_path):
    senior, junior = tiny_model(tmp_path / "senior", 1, first), unequal_junior(tmp_path / "junior", second)
    assert "agree with Transformers" in asyncio.run(check_pair(senior, junior, "float32", tmp_path))


def with_config(tiny, folder, config):
    shutil.copytree(tiny[0].folder, folder)
    (folder / "config.json").write_text(json.dumps(config))
    return Model.find(str(folder))


@pytest.mark.parametrize("family", ["qwen3_next", "qwen3_5_moe", "lfm2", "granitemoehybrid", "olmo3", "gpt_oss"])
def test_another_family_is_refused_by_name(family, tiny, tmp_path):
    model = with_config(tiny, tmp_path / "model", config_class(family)().to_dict())
    with pytest.raises(TandemError, match=f"no test covers its family, {family}"):
        require_tested_family(model)


@pytest.mark.parametrize(
    ("role", "change", "cause"),
    [
        ("POLICY_MODEL", {"layer_types": ["sliding_attention", "full_attention"]}, "layers of sliding_attention"),
        ("JUNIOR_MODEL", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rotary scaling, dynamic"),
        ("JUNIOR_MODEL", {"use_sliding_window": True}, "its config sets use_sliding_window"),
    ],
)
def test_a_dry_run_refuses_an_untested_variant(role, change, cause, tiny, tmp_path, monkeypatch):
    model = with_config(tiny, tmp_path / "model", tiny[0].config | change)
    for name, value in tiny_settings(tmp_path, tiny, **{role: model.name}).items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(TandemError, match=cause):
        launcher.dry_run("tandem_grpo", [])
