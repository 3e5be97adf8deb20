"""Small random models with a tokenizer of their own, so that the engines can be checked without a download."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tandem_rlvr.models.model import Model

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
    tokenizer = tiny_tokenizer(further_words)
    sizes: dict[str, Any] = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": len(tokenizer) + PADDING_IDS}
    sizes |= {"initializer_range": 0.1}  # wide enough that the next token depends on the context, and rarely on a tie
    config = AutoConfig.for_model(
        model_type,
        **sizes | changes,
        max_position_embeddings=4096,
        bos_token_id=None,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        model.lm_head.weight[tokenizer.convert_tokens_to_ids([NEWLINE, *BREAKS])] *= 1.7  # so that turns are short
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Model.find(str(folder))
