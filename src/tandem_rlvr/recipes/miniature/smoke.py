"""What the smoke check runs each recipe on: tiny models that have been taught just the forms of their roles."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature import in_steps, solver, tandem_study, task, verifier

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
        "listener": (in_halves, ()),
        "ttrl": (by_vote, ()),
        "coverrl": (by_vote, ("recipe.verifications=4", "recipe.revisions=2")),
        "stv": (solver | judge, FEW_SAMPLES),
        "stv_label_free": (solver | judge, ("recipe.votes=8", *FEW_SAMPLES[2:])),
        "vil": (solver | judge, (*FEW_SAMPLES, "recipe.verifier_tokens=40")),
        "tango": (pair | {"MAX_PROMPT": 32, "MINI_BATCH_ROWS": 48}, ("recipe.warm_up=1",)),  # one step of each model
    }
    own, overrides = launches[recipe]
    files = {"TRAIN_FILES": models / "train.parquet", "VAL_FILES": models / "validation.parquet"}
    return {**SIZES, **files, **own}, overrides


def prepare(folder: Path) -> None:
    """Teach the models and write the problems, unless an earlier case has."""
    if (folder / "validation.parquet").exists():
        return
    solver.teach_solver(folder / "solver", updates=120)
    verifier.teach_verifier(folder / "solver", folder / "verifier", updates=40)
    in_steps.teach_generator(folder / "step_generator", updates=200)
    in_steps.teach_verifier(folder / "step_verifier", updates=120)
    for split, count in (("train", 48), ("validation", 12)):
        solved = [replace(each, reference=f"0 = {each.answer}") for each in task.problems(split)[:count]]
        write_parquet(folder / f"{split}.parquet", solved)


def prepare_team(folder: Path) -> None:
    """Teach the senior and the junior of tandem's own small study, and write its problems."""
    tandem_study.prepare(folder, (miniature.SENIOR, miniature.JUNIOR))
