"""Folders with the sizes and the config layout of published models, but no weights to speak of, for dry runs."""

import json

import torch
from safetensors.torch import save_file

from tandem_rlvr.models.families import FAMILIES
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import tiny_tokenizer


def sizes(layers, width, mlp, heads, key_heads, head, vocabulary, **others):
    names = (
        "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim vocab_size"
    )
    stated = dict(zip(names.split(), (layers, width, mlp, heads, key_heads, head, vocabulary), strict=True))
    return stated | {"max_position_embeddings": 32768} | others


def qwen3_5(text):
    vision = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "spatial_merge_size": 2}
    vision["out_hidden_size"] = text["hidden_size"]
    return {"model_type": "qwen3_5", "text_config": text, "vision_config": vision, "tie_word_embeddings": True}


EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "mlp_only_layers": []}
PUBLISHED = {
    "Qwen/Qwen3-4B": sizes(36, 2560, 9728, 32, 8, 128, 151936, model_type="qwen3", tie_word_embeddings=True),
    "Qwen/Qwen3-1.7B": sizes(28, 2048, 6144, 16, 8, 128, 151936, model_type="qwen3", tie_word_embeddings=True),
    "Qwen/Qwen3-30B-A3B": sizes(48, 2048, 6144, 32, 4, 128, 151936, model_type="qwen3_moe", **EXPERTS),
    "Qwen/Qwen3.5-4B": qwen3_5(sizes(32, 2560, 9216, 16, 4, 256, 248320, linear_num_value_heads=32)),
    "Qwen/Qwen3.5-2B": qwen3_5(sizes(24, 2048, 6144, 8, 2, 256, 248320, linear_num_value_heads=16)),
    "HuggingFaceTB/SmolLM3-3B": sizes(36, 2048, 11008, 16, 4, 128, 128256, model_type="smollm3"),
    "google/gemma-3-1b-it": sizes(26, 1152, 6912, 4, 1, 256, 262144, model_type="gemma3_text", sliding_window=512),
    "google/gemma-3-4b-it": {  # It leaves its heads and its vocabulary to the defaults.
        "model_type": "gemma3",
        "text_config": {
            "hidden_size": 2560,
            "intermediate_size": 10240,
            "num_hidden_layers": 34,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
            "sliding_window": 1024,
        },
        "vision_config": {
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_attention_heads": 16,
            "num_hidden_layers": 27,
            "vision_use_head": False,
        },
    },
}


def published_model(parent, name):
    folder, config = parent / name, PUBLISHED[name]
    tiny_tokenizer().save_pretrained(folder)
    architectures = [FAMILIES[config["model_type"]].architecture]
    (folder / "config.json").write_text(json.dumps(config | {"architectures": architectures}))
    save_file({name: torch.zeros(1)}, folder / "model.safetensors")
    return Model.find(str(folder))
