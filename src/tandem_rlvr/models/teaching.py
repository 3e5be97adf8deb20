"""Teaching a tiny model from scratch, on a CPU. The miniature's models are made this way."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from torch.nn.functional import cross_entropy
from tqdm import trange
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config, get_cosine_schedule_with_warmup
from transformers.utils import logging

from tandem_rlvr.models.tiny import END_OF_TEXT

LEARNING_RATE = 3e-3
IGNORED = -100  # Transformers' label for a token that is not trained on
Labelled = tuple[list[int], list[int]]  # a row's token ids, and a label for each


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
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config)


def teach(model: Any, name: str, updates: int, next_rows: Callable[[], list[Labelled]]) -> None:
    """Train the model on `updates` batches, by the mean cross-entropy of a batch's labelled tokens.

    A batch's shorter and longer halves go through the model in a thread each. That saves padding, and uses a second
    core without torch's own threads, which wait for each other by spinning and so crawl on a busy machine.
    """
    weights = list(model.parameters())
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, updates // 20, updates)
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(1,)) as threads:
        for _ in trange(updates, desc=f"teaching the {name}", mininterval=30):
            rows = sorted(next_rows(), key=lambda row: len(row[0]))
            labelled_tokens = sum(label != IGNORED for _, labels in rows for label in labels[1:])
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            gradients = threads.map(partial(_gradients_of_summed_loss, model), halves)
            for weight, one, other in zip(weights, *gradients, strict=True):
                weight.grad = (one + other) / labelled_tokens
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()


def _gradients_of_summed_loss(model: Any, rows: list[Labelled]) -> tuple[torch.Tensor, ...]:
    width = max(len(token_ids) for token_ids, _ in rows)
    inputs = torch.tensor([token_ids + [0] * (width - len(token_ids)) for token_ids, _ in rows], device=model.device)
    targets = torch.tensor([labels + [IGNORED] * (width - len(labels)) for _, labels in rows], device=model.device)
    logits = model(inputs[:, :-1], use_cache=False).logits
    loss = cross_entropy(logits.flatten(0, 1), targets[:, 1:].flatten(), ignore_index=IGNORED, reduction="sum")
    return torch.autograd.grad(loss, list(model.parameters()))
