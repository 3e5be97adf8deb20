"""The study's problems and models. A junior learns the plain notation; the senior learns shorthand too."""

import random
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.models import teaching
from tandem_rlvr.models.tiny import END_OF_TEXT
from tandem_rlvr.studies.miniature import task
from tandem_rlvr.tasks.reading.parquet import write_parquet

CHAT_TEMPLATE = "{% for message in messages %} {{ message.content }} ?{% endfor %}"
UPDATES = 1000
# By the seed of its first weights, what a model is taught in turn: a name, and the share of steps shown in shorthand.
LESSONS = {0: {"junior": 0.0, "senior": 0.5}, 1: {"stranger": 0.0}}
BATCH = 64


def word_tokenizer() -> Any:
    return teaching.word_tokenizer(task.words(), r" \S+|\n\n", CHAT_TEMPLATE)


def prepare(folder: Path, with_stranger: bool = True) -> None:
    """Writes data/ and models/ under the study's folder, but for what is there."""
    for split in task.SPLITS:
        if not (file := folder / f"data/{split}.parquet").exists():
            write_parquet(file, task.problems(split))
    for seed, lessons in LESSONS.items():
        is_wanted = with_stranger or "stranger" not in lessons
        if is_wanted and not all((folder / "models" / role).exists() for role in lessons):
            _pretrain(folder / "models", seed, lessons)


def _pretrain(folder: Path, seed: int, lessons: dict[str, float]) -> None:
    """A model's folder appears only once all of these are whole."""
    tokenizer, unfinished = word_tokenizer(), folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    model, chains = teaching.untaught_model(tokenizer, seed, positions=128), task.chains("train")
    for role, shorthand_rate in lessons.items():
        teaching.teach(model, role, UPDATES, partial(_batch, tokenizer, chains, shorthand_rate, random.Random(role)))
        model.save_pretrained(unfinished / role)
        tokenizer.save_pretrained(unfinished / role)
    folder.mkdir(exist_ok=True)
    for role in lessons:
        shutil.rmtree(folder / role, ignore_errors=True)
        (unfinished / role).rename(folder / role)
    unfinished.rmdir()


def _batch(tokenizer: Any, chains: list[task.Chain], shorthand_rate: float, draws: random.Random) -> tuple[Any, Any]:
    texts = [
        f" {task.statement(chain)} ?{task.demonstration(chain, shorthand_rate, draws)}{END_OF_TEXT}"
        for chain in draws.sample(chains, BATCH)
    ]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, teaching.IGNORED)
    labels[:, : task.STEPS + 2] = teaching.IGNORED  # the problem and its question mark
    return batch.input_ids, labels
