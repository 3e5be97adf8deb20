"""The stage `run`: an arm trains on the miniature, is killed after a save, resumes, and is evaluated."""

import time
from pathlib import Path
from statistics import fmean

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import exclusive, read_json
from tandem_rlvr.core.locations import BUNDLE
from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.runs.folder import RunFolder, validation_score
from tandem_rlvr.stack import hardware
from tandem_rlvr.studies.smoke.engines import Passed
from tandem_rlvr.studies.smoke.front_door import SMALL_SHARE, FrontDoor, printed_by
from tandem_rlvr.studies.smoke.training import gaps_in_words
from tandem_rlvr.studies.study_file import read_study

STEPS = {"gpu": 30, "cpu": 20}  # a GPU has time for more, which leaves its rounding a wider margin
SAVE_EVERY = 10
WINDOW, LEAST_RISE = 5, 0.1  # the mean reward of the last so many steps must be that far above the first ones'
EVALUATED_PROBLEMS = 64


def check_whole_run(arm: str, folder: Path, passed: Passed) -> None:
    """Train, kill, resume and evaluate an arm of studies/miniature.yaml, with that study's settings."""
    study, miniature = read_study(BUNDLE / "studies/miniature.yaml"), folder.parent / "miniature"
    steps, teaching_device = STEPS[hardware.device()], torch.device("cuda" if hardware.device() == "gpu" else "cpu")
    with exclusive(miniature / ".lock", "Waiting for the miniature's models", wait=True), teaching_device:
        registered(registry().SMOKE).prepare_team(miniature)

    def placed(settings: dict[str, str]) -> dict[str, object]:
        return {name: value.replace("{out}", str(miniature)) for name, value in settings.items()}

    recipe, door = str(study.arms[arm].recipe), FrontDoor(folder)
    variables = placed(study.train | study.arms[arm].train) | {"PROFILE": "", "ROLLOUT_GPU_UTIL": SMALL_SHARE}
    variables |= {"TOTAL_STEPS": steps, "SAVE_FREQ": SAVE_EVERY, "TEST_FREQ": SAVE_EVERY, "OMP_NUM_THREADS": 1}
    run = door.run_of(recipe)
    _kill_after_first_save(door, recipe, variables)
    passed(f"killed after its save of step {SAVE_EVERY}{', before the validation' * run.owes_validation()}")
    if f"Resuming after step {SAVE_EVERY}" not in door.train(recipe, variables):
        raise TandemError(f"The run did not resume after step {SAVE_EVERY}.")
    passed(f"resumed, and {_require_whole_and_learning(run, steps)}")
    passed(gaps_in_words(run.metrics()))

    own = {"MODEL": run.path, "JUNIOR": miniature / "models/junior", "LIMIT": EVALUATED_PROBLEMS}
    results = door.evaluate(placed(study.evaluate) | own | {"GPU_UTIL": SMALL_SHARE, "ENFORCE_EAGER": "true"})
    solo, handoff = (read_json(results / f"{name}.json")["metrics"]["macro"]["pass@1"] for name in ("solo", "handoff"))
    if not (solo > 0 and read_json(results / "legibility.json")["n_scored"]):
        raise TandemError("The trained model solved nothing in evaluation, or none of its texts was scored.")
    passed(f"evaluated: pass@1 is {solo:.2f} alone and {handoff:.2f} in handoff, and all its measures ran")


def _kill_after_first_save(door: FrontDoor, recipe: str, variables: dict[str, object]) -> None:
    run, launcher = door.run_of(recipe), door.start_training(recipe, variables)
    while not run.saved_steps():
        if launcher.poll() is not None:
            printed_by(launcher)
            raise TandemError("The run ended without a save.")
        time.sleep(0.05)
    launcher.kill()
    launcher.communicate()
    with exclusive(run.path / ".lock", "Waiting for the killed run's processes to end", wait=True):
        pass


def _require_whole_and_learning(run: RunFolder, last_step: int) -> str:
    rows, saves = run.training_metrics(), list(range(SAVE_EVERY, last_step + 1, SAVE_EVERY))
    steps, validated = [row["step"] for row in rows], [row["step"] for row in rows if validation_score(row)]
    if steps != list(range(1, last_step + 1)) or not validated == run.exported_steps() == saves:
        raise TandemError(f"The run has the steps {steps}, validated {validated} and saved {run.exported_steps()}.")
    first, last = (fmean(row["critic/score/mean"] for row in some) for some in (rows[:WINDOW], rows[-WINDOW:]))
    if last < first + LEAST_RISE:
        raise TandemError(f"The reward went from {first:.2f} to {last:.2f}, and should rise by {LEAST_RISE} or more.")
    return f"validated and saved steps {saves}; the reward rose from {first:.2f} to {last:.2f}"
