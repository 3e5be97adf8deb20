"""Teaching a tiny model from scratch, on a CPU. The miniatures' models are made this way."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from tqdm import trange
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config, get_cosine_schedule_with_warmup
from transformers.utils import logging

from tandem_rlvr.models.tiny import END_OF_TEXT

LEARNING_RATE = 3e-3
IGNORED = -100  # Transformers' label for a token that is not trained on


def word_tokenizer(words: Sequence[str], pattern: str, chat_template: str) -> Any:
    """Return a tokenizer with one token for each word. `pattern` finds the words in a text."""
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [END_OF_TEXT, *(as_bytes.pre_tokenize_str(word)[0][0] for word in words)]
    backend = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(pieces)}, END_OF_TEXT))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), as_bytes])
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END_OF_TEXT, pad_token=END_OF_TEXT, chat_template=chat_template
    )


def untaught_model(tokenizer: Any, seed: int, positions: int, heads: int = 2, width: int = 64) -> Any:
    logging.disable_progress_bar()
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=3,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        head_dim=32,
        max_position_embeddings=positions,
        initializer_range=0.06,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.set_num_threads(1)  # with a second, teaching takes many times as long on a busy machine
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config)


def teach(model: Any, name: str, updates: int, next_batch: Callable[[], tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Train the model on `updates` batches. A batch is token ids, padded on the right, with their labels."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, updates // 20, updates)
    for _ in trange(updates, desc=f"teaching the {name}", mininterval=30):
        token_ids, labels = next_batch()
        model(token_ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
