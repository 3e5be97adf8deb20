"""The stage `recipes`: two steps of a recipe, on tiny models that have been taught just the forms of their roles."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import exclusive
from tandem_rlvr.studies.smoke.engines import Passed
from tandem_rlvr.studies.smoke.front_door import SMALL_SHARE, FrontDoor
from tandem_rlvr.studies.smoke.training import gaps_in_words
from tandem_rlvr.tasks.reading.parquet import write_parquet
from tandem_rlvr.training.miniature import in_steps, task, verifier, warm_up

STEPS = 2
SIZES = {"TRAIN_BATCH": 6, "MAX_PROMPT": 160, "MAX_RESPONSE": 40, "PPO_MAX_TOKEN": 1000, "LR": 1e-4}
FEW_SAMPLES = ("recipe.bin_samples=4", "recipe.hard_below=0.6", "recipe.attempts=4", "recipe.attempt_tokens=40")


def launch_of(recipe: str, models: Path) -> tuple[dict[str, object], tuple[str, ...]]:
    """Return the variables and overrides of a recipe's two steps. They leave no size to the profile's defaults."""
    solver, judge = {"BASE_MODEL": models / "solver"}, {"VERIFIER_MODEL": models / "verifier", "ROLLOUT_N": 4}
    judge |= {"MAX_PROMPT": 96}  # a teacher has twice as much, and the model holds 256 tokens
    in_halves, by_vote = solver | {"MINI_BATCH": 3}, solver | {"ROLLOUT_N": 12, "MINI_BATCH_ROWS": 48}
    pair = {"POLICY_MODEL": models / "step_generator", "VERIFIER_MODEL": models / "step_verifier"}
    launches: dict[str, tuple[Mapping[str, object], tuple[str, ...]]] = {
        "kl_reg": (in_halves | {"KL_COEF": 0.01}, ()),
        "grpo_g16": (in_halves, ()),
        "ttrl": (by_vote, ()),
        "coverrl": (by_vote, ("recipe.verifications=4", "recipe.revisions=2")),
        "stv": (solver | judge, FEW_SAMPLES),
        "stv_label_free": (solver | judge, ("recipe.votes=8", *FEW_SAMPLES[2:])),
        "vil": (solver | judge, (*FEW_SAMPLES, "recipe.verifier_tokens=40")),
        "tango": (pair | {"MAX_PROMPT": 32, "MINI_BATCH_ROWS": 48}, ("recipe.warm_up=1",)),  # one step of each model
    }
    own, overrides = launches[recipe]
    files = {"TRAIN_FILES": models / "train.parquet", "VAL_FILES": models / "validation.parquet"}
    length = {"TOTAL_STEPS": STEPS, "SAVE_FREQ": STEPS, "TEST_FREQ": STEPS, "VAL_N": 2}
    machine = {"ROLLOUT_GPU_UTIL": SMALL_SHARE, "ENFORCE_EAGER": "true", "OMP_NUM_THREADS": 1}
    return {**SIZES, **files, **length, **machine, **own}, overrides


def check_recipe(recipe: str, folder: Path, passed: Passed) -> None:
    models, door = folder.parent / "taught", FrontDoor(folder)
    with exclusive(models / ".lock", "Waiting for the recipes' models", wait=True):
        prepare(models)
    variables, overrides = launch_of(recipe, models)
    door.train(recipe, variables, *overrides)
    run = door.run_of(recipe)
    norms = [value or 0 for row in run.metrics() for key, value in row.items() if key.endswith("actor/grad_norm")]
    if len(norms) != STEPS or not 0 < max(norms) < math.inf or run.best_step() != STEPS:
        raise TandemError(f"The gradients' norms are {norms}, and the validated save is of step {run.best_step()}.")
    passed(f"{STEPS} steps, a validation and a save; {gaps_in_words(run.metrics())}")


def prepare(folder: Path) -> None:
    """Teach the models and write the problems, unless an earlier case has."""
    if (folder / "validation.parquet").exists():
        return
    warm_up.warm_up(folder / "solver", updates=120)
    verifier.warm_up_verifier(folder / "solver", folder / "verifier", updates=40)
    in_steps.teach_generator(folder / "step_generator", updates=200)
    in_steps.teach_verifier(folder / "step_verifier", updates=120)
    for split, count in (("train", 48), ("validation", 12)):
        solved = [replace(each, reference=f"0 = {each.answer}") for each in task.problems(split)[:count]]
        write_parquet(folder / f"{split}.parquet", solved)
