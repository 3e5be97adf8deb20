"""A tiny model that can solve, verify and revise, and its problems: what a recipe may take as its default on a CPU."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.variables import ACTOR, GENERATOR, MODEL
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.tasks.reading.parquet import write_parquet
from tandem_rlvr.training.miniature import task

EDITION = 1  # raise it with any change to the task or the warm-up, since runs name their model by its folder
VERIFIER = "verifier"  # a second model in that folder, which is taught on from the first
SHAPE = Shape(3, 64, 192, 64, 64, 128, tied=False, normalises_heads=True)  # for a dry run before it is built


def folder() -> Path:
    return (data_root() / f"miniature_{EDITION}").absolute()


def holds(path: Path) -> bool:
    return path.expanduser().resolve().is_relative_to(folder().resolve())


def settings(trains_verifier: bool = False) -> dict[str, Any]:
    return ({GENERATOR: str(folder() / "model")} if trains_verifier else {}) | {
        f"{MODEL}.path": str(folder() / (VERIFIER if trains_verifier else "model")),
        "data.train_files": str(folder() / "train.parquet"),
        "data.val_files": str(folder() / "validation.parquet"),
        "data.train_batch_size": 16,
        "data.max_prompt_length": 96,
        "data.max_response_length": 32,
        "tandem.mini_batch_rows": 256,
        f"{MODEL}.enable_gradient_checkpointing": False,
        f"{ACTOR}.optim.lr": 5e-4,
        "trainer.total_training_steps": 20,
        "trainer.save_freq": 10,
        "trainer.test_freq": 10,
    }


def build(with_verifier: bool = False) -> None:
    """What is not there yet."""
    if not folder().exists():
        from tandem_rlvr.training.miniature.warm_up import warm_up

        with _appearing_whole(folder()) as made:
            for split in task.SPLITS:
                write_parquet(made / f"{split}.parquet", task.problems(split))
            warm_up(made / "model")
    if with_verifier and not (folder() / VERIFIER).exists():
        from tandem_rlvr.training.miniature.verifier import warm_up_verifier

        with _appearing_whole(folder() / VERIFIER) as made:
            warm_up_verifier(folder() / "model", made)


@contextmanager
def _appearing_whole(place: Path) -> Iterator[Path]:
    print(f"Building the miniature in {place}, which takes a few minutes and is kept", flush=True)
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=place.parent) as scratch:
        yield (made := Path(scratch, "miniature"))
        if not place.exists():  # another launch may have been quicker
            os.rename(made, place)
