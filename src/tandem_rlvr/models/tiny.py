"""Small random models with a tokenizer of their own, so that the engines can be checked without a download."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

from tandem_rlvr.models.families import FULL, LINEAR, WINDOWED
from tandem_rlvr.models.model import Model, config_class

END_OF_TEXT = "<|end|>"
CHAT_TEMPLATE = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}:{% endif %}"
# Byte-level spellings. A paragraph break can be one token, lie inside one, or span two.
NEWLINE, SPACE = "\u010a", "\u0120"
BREAKS = [
    NEWLINE * 2,
    f".{NEWLINE * 2}",
    f"{NEWLINE * 2}So",
    f":{NEWLINE}",
    f"{NEWLINE}-",
    f",{NEWLINE}",
    f"{NEWLINE}1",
]
WORDS = [SPACE + word for word in ("so", "the", "sum", "is", "and", "then", "we", "get", "it", "of")]
PADDING_IDS = 8  # as in Qwen, the output layer is wider than the tokenizer
GEMMA = {
    "layer_types": [WINDOWED, FULL],
    "sliding_window": 12,
    "query_pre_attn_scalar": 48,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "tie_word_embeddings": False,  # Tied to an embedding that it scales up, a random model only repeats its last token.
}
# What sets each family apart, at a size at which a short text meets it.
OF_FAMILY: dict[str, dict[str, Any]] = {
    "smollm3": {"no_rope_layers": [1, 0]},
    "gemma3_text": GEMMA,
    "gemma3": GEMMA,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True},
    "qwen3_5": {
        "layer_types": [LINEAR, FULL],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "mamba_ssm_dtype": "float32",
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    },
}
VISION_TOWERS = {
    "gemma3": {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1},
    "qwen3_5": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128},
}


def tiny_tokenizer(further_words: Sequence[str] = ()) -> Any:
    pieces = [*"abcdefghijklmnopqrstuvwxyz0123456789+?.:", SPACE, NEWLINE, *BREAKS, *WORDS, *further_words]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END_OF_TEXT, pad_token=END_OF_TEXT, chat_template=CHAT_TEMPLATE
    )


def tiny_model(
    folder: Path, seed: int, model_type: str = "qwen3", further_words: Sequence[str] = (), **changes: Any
) -> Model:
    """Write a random model of a family, in the layout of that family's published configs."""
    tokenizer = tiny_tokenizer(further_words)
    sizes: dict[str, Any] = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": len(tokenizer) + PADDING_IDS}
    sizes |= {"initializer_range": 0.1}  # wide enough that the next token depends on the context, and rarely on a tie
    ids = {"bos_token_id": None, "pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    language = sizes | ids | {"max_position_embeddings": 4096} | copy.deepcopy(OF_FAMILY.get(model_type, {})) | changes
    loader: Any = AutoModelForCausalLM
    if vision := VISION_TOWERS.get(model_type):
        language.setdefault("tie_word_embeddings", False)
        of_both = {key: language[key] for key in ("tie_word_embeddings", "initializer_range")}
        config = config_class(model_type)(text_config=language, vision_config=vision, **of_both)
        loader = AutoModelForImageTextToText
    else:
        config = config_class(model_type)(**language)
    torch.manual_seed(seed)
    model = loader.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        model.lm_head.weight[tokenizer.convert_tokens_to_ids([NEWLINE, *BREAKS])] *= 1.7  # so that turns are short
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):  # As it is drawn, a recurrent state would forget all but the last token.
                weight.fill_(-4)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Model.find(str(folder))
