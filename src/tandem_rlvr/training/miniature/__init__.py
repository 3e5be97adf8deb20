"""A tiny model that can solve, verify and revise, and its problems: what a recipe may take as its default on a CPU."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.variables import ACTOR, MODEL
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.tasks.reading.parquet import write_parquet
from tandem_rlvr.training.miniature import task

EDITION = 1  # raise it with any change to the task or the warm-up, since runs name their model by its folder
SHAPE = Shape(3, 64, 192, 64, 64, 128, tied=False, normalises_heads=True)  # for a dry run before it is built


def folder() -> Path:
    return (data_root() / f"miniature_{EDITION}").absolute()


def holds(path: Path) -> bool:
    return path.expanduser().resolve().is_relative_to(folder().resolve())


def settings() -> dict[str, Any]:
    return {
        f"{MODEL}.path": str(folder() / "model"),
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


def build() -> None:
    """Unless it is there. The folder appears only once it is whole."""
    if folder().exists():
        return
    from tandem_rlvr.training.miniature.warm_up import warm_up

    print(f"Building the miniature in {folder()}, which takes a few minutes and is kept", flush=True)
    folder().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=folder().parent) as scratch:
        made = Path(scratch, "miniature")
        for split in task.SPLITS:
            write_parquet(made / f"{split}.parquet", task.problems(split))
        warm_up(made / "model")
        if not folder().exists():  # another launch may have been quicker
            os.rename(made, folder())
