"""An engine's checksums against its checkpoint's, for models that vLLM lays out in different ways."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tandem_rlvr.engines import checksum
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models import oracle
from tandem_rlvr.models.families import is_for_vision
from tandem_rlvr.models.tiny import tiny_model


def of_trainer(weights, dtype=torch.bfloat16):
    checksums = checksum.Checksums(dtype)
    for name, weight in weights.items():
        checksums.add(name, weight)
    return checksums.by_part()


def test_a_change_to_any_one_weight_is_found_in_its_part(tiny):
    weights = AutoModelForCausalLM.from_pretrained(tiny[0].folder, dtype=torch.float32).state_dict()
    for name, weight in weights.items():
        changed = weight.clone()
        changed.view(-1)[-1] *= 1.01
        held = of_trainer(weights | {name: changed})
        assert checksum.differing_parts(of_trainer(weights), [held]) == [checksum.part_of(name)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "shards", "changes"),
    [
        ("qwen2", 2, {"tie_word_embeddings": True}),  # with biases, and one key-value head for two ranks
        ("llama", 2, {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 2}),
        ("gemma3_text", 1, {"tie_word_embeddings": True}),  # its engine has no output layer
        ("qwen3_moe", 2, {}),
        ("qwen3_5", 2, {}),  # with numbers for each head of linear attention, and a vision tower
        ("starcoder2", 1, {}),  # its MLP has other names, and its norms have biases
    ],
)
def test_a_real_engine_has_the_checksums_of_its_trainer(tmp_path, complete, family, shards, changes):
    model = tiny_model(tmp_path / "model", 1, family, **changes)
    network = oracle.load(model)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.01 * torch.randn_like(weight)  # or biases would be zeros, which count for nothing
    network.save_pretrained(model.folder)
    overrides = {"dtype": "bfloat16", "tensor_parallel_size": shards, "distributed_executor_backend": "mp"}
    with LocalEngines(tmp_path / "log", 64, gpu_share=0.1, overrides=overrides, can_reload=True) as engines:
        (engine,) = complete(engines.start(model))
        (held,) = complete(engine.call_workers("trained_checksums"))
    sent = {name: weight for name, weight in network.state_dict().items() if not is_for_vision(name)}
    assert len(held) == shards and checksum.differing_parts(of_trainer(sent), held) == []
