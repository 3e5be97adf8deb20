"""The study's problems and models. A junior learns the plain notation; the senior learns shorthand too."""

import random
import shutil
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from tqdm import trange
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config, get_cosine_schedule_with_warmup
from transformers.utils import logging

from tandem_rlvr.studies.miniature import task
from tandem_rlvr.tasks.reading.parquet import write_parquet

END_OF_TEXT = "<|end|>"
CHAT_TEMPLATE = "{% for message in messages %} {{ message.content }} ?{% endfor %}"
UPDATES = 1000
# By the seed of its first weights, what a model is taught in turn: a name, and the share of steps shown in shorthand.
LESSONS = {0: {"junior": 0.0, "senior": 0.5}, 1: {"stranger": 0.0}}
BATCH, LEARNING_RATE = 64, 3e-3
IGNORED = -100  # Transformers' label for a token that is not trained on


def word_tokenizer() -> Any:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [END_OF_TEXT, *(as_bytes.pre_tokenize_str(word)[0][0] for word in task.words())]
    backend = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(pieces)}, END_OF_TEXT))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(r" \S+|\n\n"), "isolated"), as_bytes])
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END_OF_TEXT, pad_token=END_OF_TEXT, chat_template=CHAT_TEMPLATE
    )


def prepare(folder: Path) -> None:
    """Writes data/ and models/ under the study's folder, but for what is there."""
    for split in task.SPLITS:
        if not (file := folder / f"data/{split}.parquet").exists():
            write_parquet(file, task.problems(split))
    for seed, lessons in LESSONS.items():
        if not all((folder / "models" / role).exists() for role in lessons):
            _pretrain(folder / "models", seed, lessons)


def _pretrain(folder: Path, seed: int, lessons: dict[str, float]) -> None:
    """A model's folder appears only once all of these are whole."""
    logging.disable_progress_bar()
    tokenizer, unfinished = word_tokenizer(), folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=128,
        initializer_range=0.06,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.set_num_threads(1)  # with a second, it takes many times as long on a busy machine
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config)
    for role, shorthand_rate in lessons.items():
        _teach(model, tokenizer, role, UPDATES, shorthand_rate)
        model.save_pretrained(unfinished / role)
        tokenizer.save_pretrained(unfinished / role)
    folder.mkdir(exist_ok=True)
    for role in lessons:
        shutil.rmtree(folder / role, ignore_errors=True)
        (unfinished / role).rename(folder / role)
    unfinished.rmdir()


def _teach(model: Any, tokenizer: Any, role: str, updates: int, shorthand_rate: float) -> None:
    chains, draws = task.chains("train"), random.Random(role)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, updates // 20, updates)
    for _ in trange(updates, desc=f"teaching the {role}", mininterval=30):
        texts = [
            f" {task.statement(chain)} ?{task.demonstration(chain, shorthand_rate, draws)}{END_OF_TEXT}"
            for chain in draws.sample(chains, BATCH)
        ]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORED)
        labels[:, : task.STEPS + 2] = IGNORED  # the problem and its question mark
        model(batch.input_ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
