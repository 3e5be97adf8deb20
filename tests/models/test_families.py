"""Each kind of model that training admits is computed alike by the engine, the trainer and plain Transformers."""

import asyncio
import json
import shutil

import pytest
import torch
from transformers import AutoConfig

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models import oracle
from tandem_rlvr.models.families import FAMILIES, ROTARY_SCALINGS, require_tested_family
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.studies.smoke.agreement import check_scores
from tandem_rlvr.training.launch import launcher
from tests.support.training import tiny_settings

STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 1024}
ADMITTED = [
    ("llama", {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED}),
    ("llama", {"rope_type": "linear", "factor": 4.0}),
    ("qwen2", {"rope_type": "default"}),
    ("qwen3", {"rope_type": "yarn", **STRETCHED}),
]
SEQUENCES = [[1, 2, 3, 4, 5], [1, 2, 3, 6], [7, 2, 3]]


@pytest.fixture(scope="module", params=ADMITTED, ids=lambda kind: f"{kind[0]}-{kind[1]['rope_type']}")
def model(request, tmp_path_factory):
    family, rotary = request.param
    return tiny_model(tmp_path_factory.mktemp(family), 1, family, rope_parameters=rotary | {"rope_theta": 1e4})


def test_all_that_is_admitted_is_among_the_cases():
    assert {family for family, _ in ADMITTED} == set(FAMILIES)
    assert {rotary["rope_type"] for _, rotary in ADMITTED} == set(ROTARY_SCALINGS)


@pytest.mark.stack
@pytest.mark.parametrize("width", [1, 2], ids=["each by itself", "as a tree"])
def test_packing_leaks_nothing_and_the_parameters_are_counted(model, width):
    from tandem_rlvr.training.backend.worker import packed_attention

    require_tested_family(model)
    network = oracle.load(model)
    assert Shape.of(model).parameters == pytest.approx(network.num_parameters(), rel=0.01)
    expected = torch.cat([network(torch.tensor([sequence])).logits for sequence in SEQUENCES], dim=1)
    inputs = {
        "input_ids": torch.tensor([[token for sequence in SEQUENCES for token in sequence]]),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in SEQUENCES])[None],
    }
    inputs |= packed_attention.laid_out(inputs, list(map(len, SEQUENCES)), width)
    network.config._attn_implementation = packed_attention.NAME
    torch.testing.assert_close(network(**inputs, use_cache=False).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.full
def test_the_engine_computes_what_transformers_does(model, tmp_path):
    async def sampled():
        with LocalEngines(tmp_path / "log", 256, gpu_share=0.1, overrides={"dtype": "float32"}) as engines:
            writer = Alone(Replicas([await engines.start(model)]))
            sampling = Sampling(1.0, max_tokens=40)
            return await asyncio.gather(*(writer.write([seed, 5, 9] * 40, sampling, seed) for seed in range(8)))

    rollouts = asyncio.run(sampled())
    scores = [rollout.logprobs for rollout in rollouts]
    assert "match" in check_scores(rollouts, scores, model, "float32", len(model.tokenizer))


def with_config(tiny, folder, config):
    shutil.copytree(tiny[0].folder, folder)
    (folder / "config.json").write_text(json.dumps(config))
    return Model.find(str(folder))


@pytest.mark.parametrize("family", ["qwen3_next", "qwen3_moe", "lfm2", "granitemoehybrid", "olmo3", "gpt_oss"])
def test_another_family_is_refused_by_name(family, tiny, tmp_path):
    model = with_config(tiny, tmp_path / "model", AutoConfig.for_model(family).to_dict())
    with pytest.raises(TandemError, match=f"no test covers its family, {family}"):
        require_tested_family(model)


@pytest.mark.parametrize(
    ("role", "change", "cause"),
    [
        ("POLICY_MODEL", {"layer_types": ["sliding_attention", "full_attention"]}, "layers of sliding_attention"),
        ("JUNIOR_MODEL", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rotary scaling, dynamic"),
    ],
)
def test_a_dry_run_refuses_an_untested_variant(role, change, cause, tiny, tmp_path, monkeypatch):
    model = with_config(tiny, tmp_path / "model", tiny[0].config | change)
    for name, value in tiny_settings(tmp_path, tiny, **{role: model.name}).items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(TandemError, match=cause):
        launcher.dry_run("tandem_grpo", [])
