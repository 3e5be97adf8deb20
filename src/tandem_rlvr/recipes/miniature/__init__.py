"""The miniature: one set of small sums, and tiny models that are taught to work them, for every recipe's roles.

The small studies run on it, and some recipes take it as their default on a CPU. Each model is taught when it is first
needed, and is then kept under DATA_ROOT.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr import BuiltOnDemand
from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.variables import ACTOR, MODEL, TEAM
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.recipes.miniature import task

EDITION = 1  # Raise this with any change to the task or the teaching, since runs name their model by its folder.
SOLVER, VERIFIER = "model", "verifier"  # models in that folder; the second is taught on from the first
IN_STEPS, STEP_VERIFIER = "step_generator", "verifier_of_steps"  # Tango's
JUNIOR, SENIOR, STRANGER = "junior", "senior", "stranger"  # tandem's; the stranger is a junior that no arm trains with
LOOKUP_JUNIOR, LOOKUP_SENIOR = "lookup_junior", "lookup_senior"  # tandem's, for the sums as an environment
# Each model, with the one that its teaching starts from, if it does not start from scratch.
STARTS = {
    SOLVER: None,
    IN_STEPS: None,
    STEP_VERIFIER: None,
    JUNIOR: None,
    STRANGER: None,
    LOOKUP_JUNIOR: None,
    VERIFIER: SOLVER,
    SENIOR: JUNIOR,
    LOOKUP_SENIOR: LOOKUP_JUNIOR,
}
LABELLED_STEPS = "labelled_steps.jsonl"  # for Tango's verifier, in ProcessBench's format
PROBLEM_FILES = tuple(f"{split}.parquet" for split in task.SPLITS)


def folder() -> Path:
    return (data_root() / f"miniature_{EDITION}").absolute()


def holds(path: Path) -> bool:
    return path.expanduser().resolve().is_relative_to(folder().resolve())


def defaults(asked: Mapping[str, Any], senior: str = SOLVER, **further_roles: str) -> dict[str, Any]:
    """Return the settings of a run on the miniature, with these of its models in a recipe's roles.

    Its models can read no other problems, and no other model can read their tokens. So if the user has asked for either
    from elsewhere, there are no such settings.
    """
    models = {f"{MODEL}.path": senior} | {f"roles.{role}.model": name for role, name in further_roles.items()}
    decisive = (*models, "data.train_files", f"{TEAM}.junior", f"{TEAM}.pool")
    if not all(holds(Path(str(asked[key]))) for key in decisive if key in asked):
        return {}
    files = {"data.train_files": "train.parquet", "data.val_files": "validation.parquet"}
    return {key: BuiltOnDemand(folder() / name, partial(build, name)) for key, name in (models | files).items()} | {
        "data.train_batch_size": 16,
        "data.max_prompt_length": 96,
        "data.max_response_length": 40 if senior == IN_STEPS else 32,
        "tandem.mini_batch_rows": 256,
        f"{MODEL}.enable_gradient_checkpointing": False,
        f"{ACTOR}.optim.lr": 5e-4,
        "trainer.total_training_steps": 20,
        "trainer.save_freq": 10,
        "trainer.test_freq": 10,
    }


def build(*names: str) -> None:
    """Write the problems, and teach those of the named models that are not there yet."""
    if not folder().exists():
        with _appearing_whole(folder()) as made:
            for split in task.SPLITS:
                write_parquet(made / f"{split}.parquet", task.problems(split))
    wanted = {*names, *map(STARTS.get, names)}
    for name in STARTS:
        if name in wanted and not (folder() / name).exists():
            print(f"Teaching the miniature's {name}. It is kept in {folder() / name}", flush=True)
            with _appearing_whole(folder() / name) as made:
                _teach(name, made)
    if {STEP_VERIFIER, LABELLED_STEPS} & wanted and not (folder() / LABELLED_STEPS).exists():
        write_jsonl(folder() / LABELLED_STEPS, task.labelled_solutions())


def copy_to(place: Path, *names: str) -> None:
    """Copy these models and files into a study's folder, except those that it has, so that the study stands alone."""
    missing = [name for name in names if not (place / name).exists()]
    if missing:
        build(*missing)
    for name in missing:
        with _appearing_whole(place / name) as made:
            (shutil.copytree if name in STARTS else shutil.copyfile)(folder() / name, made)


def _teach(name: str, place: Path) -> None:
    from tandem_rlvr.recipes.miniature import in_steps, shorthand, solver, verifier

    teachers: dict[str, Callable[[Path], None]] = {
        SOLVER: solver.teach_solver,
        VERIFIER: partial(verifier.teach_verifier, folder() / SOLVER),
        IN_STEPS: in_steps.teach_generator,
        STEP_VERIFIER: in_steps.teach_verifier,
        JUNIOR: shorthand.teach_junior,
        STRANGER: partial(shorthand.teach_junior, seed=1),
        SENIOR: partial(shorthand.teach_senior, folder() / JUNIOR),
        LOOKUP_JUNIOR: partial(shorthand.teach_junior, in_turns=True),
        LOOKUP_SENIOR: partial(shorthand.teach_senior, folder() / LOOKUP_JUNIOR, in_turns=True),
    }
    teachers[name](place)


@contextmanager
def _appearing_whole(place: Path) -> Iterator[Path]:
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=place.parent) as scratch:
        yield (made := Path(scratch, "miniature"))
        if not place.exists():  # another launch may have been quicker
            os.rename(made, place)
