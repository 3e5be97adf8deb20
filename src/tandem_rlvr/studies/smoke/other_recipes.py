"""The stage `recipes`: two steps of a recipe, on the tiny models that the recipes supply for this."""

import math
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import exclusive
from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.studies.smoke.engines import Passed
from tandem_rlvr.studies.smoke.front_door import SMALL_SHARE, FrontDoor
from tandem_rlvr.studies.smoke.training import gaps_in_words

STEPS = 2


def launch_of(recipe: str, models: Path) -> tuple[dict[str, object], tuple[str, ...]]:
    """Return the variables and overrides of a recipe's two steps."""
    own, overrides = registered(registry().SMOKE).launch_of(recipe, models)
    length = {"TOTAL_STEPS": STEPS, "SAVE_FREQ": STEPS, "TEST_FREQ": STEPS, "VAL_N": 2}
    machine = {"ROLLOUT_GPU_UTIL": SMALL_SHARE, "ENFORCE_EAGER": "true", "OMP_NUM_THREADS": 1}
    return length | machine | own, overrides


def check_recipe(recipe: str, folder: Path, passed: Passed) -> None:
    models, door = folder.parent / "taught", FrontDoor(folder)
    with exclusive(models / ".lock", "Waiting for the recipes' models", wait=True):
        registered(registry().SMOKE).prepare(models)
    variables, overrides = launch_of(recipe, models)
    door.train(recipe, variables, *overrides)
    run = door.run_of(recipe)
    norms = [value or 0 for row in run.metrics() for key, value in row.items() if key.endswith("actor/grad_norm")]
    if len(norms) != STEPS or not 0 < max(norms) < math.inf or run.best_step() != STEPS:
        raise TandemError(f"The gradients' norms are {norms}, and the validated save is of step {run.best_step()}.")
    passed(f"{STEPS} steps, a validation and a save; {gaps_in_words(run.metrics())}")
