"""A tiny model that can solve, verify and revise, and its problems: what a recipe may take as its default on a CPU."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.variables import ACTOR, GENERATOR, MODEL
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.tasks.reading.parquet import write_parquet
from tandem_rlvr.training.miniature import task

EDITION = 1  # raise it with any change to the task or the warm-up, since runs name their model by its folder
SOLVER, VERIFIER = "model", "verifier"  # models in that folder; the second is taught on from the first
IN_STEPS, STEP_VERIFIER = "step_generator", "step_verifier"  # Tango's
LABELLED_STEPS = "labelled_steps.jsonl"  # for its verifier, in ProcessBench's format
SHAPE = Shape(3, 64, 192, 64, 64, 128, tied=False, normalises_heads=True)  # for a dry run before it is built


def folder() -> Path:
    return (data_root() / f"miniature_{EDITION}").absolute()


def holds(path: Path) -> bool:
    return path.expanduser().resolve().is_relative_to(folder().resolve())


def settings(trained: str = SOLVER, with_second: bool = False) -> dict[str, Any]:
    others = {GENERATOR: str(folder() / SOLVER)} if trained == VERIFIER else {}
    others |= {"tandem.verifier": str(folder() / STEP_VERIFIER)} if with_second else {}
    return others | {
        f"{MODEL}.path": str(folder() / trained),
        "data.train_files": str(folder() / "train.parquet"),
        "data.val_files": str(folder() / "validation.parquet"),
        "data.train_batch_size": 16,
        "data.max_prompt_length": 96,
        "data.max_response_length": 40 if trained == IN_STEPS else 32,
        "tandem.mini_batch_rows": 256,
        f"{MODEL}.enable_gradient_checkpointing": False,
        f"{ACTOR}.optim.lr": 5e-4,
        "trainer.total_training_steps": 20,
        "trainer.save_freq": 10,
        "trainer.test_freq": 10,
    }


def build(*models: str) -> None:
    """The problems, and those of these models that are not there yet."""
    if not folder().exists():
        with _appearing_whole(folder()) as made:
            for split in task.SPLITS:
                write_parquet(made / f"{split}.parquet", task.problems(split))
    for name in (SOLVER, VERIFIER, IN_STEPS, STEP_VERIFIER):
        is_wanted = name in models or (name == SOLVER and VERIFIER in models)
        if is_wanted and not (folder() / name).exists():
            print(f"Building the miniature in {folder() / name}, which takes a few minutes and is kept", flush=True)
            with _appearing_whole(folder() / name) as made:
                _teach(name, made)
    if STEP_VERIFIER in models and not (folder() / LABELLED_STEPS).exists():
        write_jsonl(folder() / LABELLED_STEPS, task.labelled_solutions())


def _teach(name: str, place: Path) -> None:
    from tandem_rlvr.training.miniature import in_steps, verifier, warm_up

    if name == VERIFIER:
        verifier.warm_up_verifier(folder() / SOLVER, place)
    else:
        {SOLVER: warm_up.warm_up, IN_STEPS: in_steps.teach_generator, STEP_VERIFIER: in_steps.teach_verifier}[name](
            place
        )


@contextmanager
def _appearing_whole(place: Path) -> Iterator[Path]:
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=place.parent) as scratch:
        yield (made := Path(scratch, "miniature"))
        if not place.exists():  # another launch may have been quicker
            os.rename(made, place)
