"""What to evaluate: a Hub id, a checkpoint or a run folder, and the defaults that follow from it."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import VERIFIER, RewardFunction, is_tested_on_own_problems
from tandem_rlvr.core.variables import BOOLEANS, read_variable
from tandem_rlvr.evaluation.journal import stored_settings
from tandem_rlvr.models.model import CONFIGS, Model, base_model
from tandem_rlvr.stack import hardware
from tandem_rlvr.tasks.reading.reader import read_problems
from tandem_rlvr.tasks.rewards import Reward, current_path, located, verify_patiently
from tandem_rlvr.tasks.sets import arithmetic, benchmarks
from tandem_rlvr.tasks.task import TASKS
from tandem_rlvr.training.config.identity import arm_identity

# What a result's provenance says of its run.
ORIGIN = ("run", "step", "arm", "step_metrics_sha256", "training_seed", "arm_sha256")
TANGOS_BENCHMARKS = "math500,aime24,aime25,amc23,olympiad"


@dataclass(frozen=True)
class Target:
    model: Model
    run: RunFolder | None = None
    step: int | None = None
    names_revision: bool = False

    @classmethod
    def find(cls, name: str | None) -> "Target":
        """With no name, the latest run."""
        run = RunFolder(Path(name).expanduser().resolve()) if name else RunFolder.latest(checkpoint_root())
        if run is None:
            raise TandemError(f"No run in {checkpoint_root()} has a best checkpoint yet. Train one, or set MODEL.")
        model = Model.find(str(run.path if run.description_file.exists() else name))
        if run.description_file.exists():
            return cls(model, run, run.best_step())
        if owner := RunFolder.that_saved(model.folder):
            return cls(model, owner, int(model.folder.name.removeprefix("global_step_")))
        return cls(model, names_revision=bool(model.hub_revision) and "@" in str(name))

    def with_thinking(self, asked: bool | None) -> "Target":
        """By default, as it was trained."""
        return replace(self, model=self.model.with_thinking(bool(self.own("thinking")) if asked is None else asked))

    def own(self, key: str) -> Any:
        """Its run's setting `tandem.KEY`, if it has a run and that has one."""
        return self.run.description()["settings"]["tandem"].get(key) if self.run else None

    def helper(self, role: str) -> Model | None:
        """The model that its run had in that role, and if that was trained too, as it was at this step."""
        if role == VERIFIER and self.run and self.step and self.own("trains_verifier"):
            return Model.find(str(self.run.weights(self.step, verifier=True)))
        recorded = self.run and self.run.description().get("helpers", {}).get(role)
        return _as_recorded(recorded, self.run, role).as_trained() if recorded and self.run else None

    def as_verifier(self) -> Model:
        """What it stands for where a verifier is named."""
        return (self.helper(VERIFIER) if self.own("trains_verifier") else None) or self.model.as_trained()

    @property
    def tag(self) -> str:
        if self.run:
            return f"{self.run.path.name}_step_{self.step}"
        return Path(self.model.name).name + (f"@{self.model.revision[:8]}" if self.names_revision else "")

    @property
    def own_task(self) -> str | None:
        """The run's own held-out problems, if it is evaluated on those and not on published benchmarks."""
        if not self.run:
            return None
        if self.run.problems_file("test").exists():
            return str(self.run.problems_file("test"))
        settings, graders = self.run.description()["settings"], self.run.description()["grader"]
        if not is_tested_on_own_problems(settings["tandem"], TASKS.keys() & graders):
            return None
        built_in = settings["data"]["train_files"] in (arithmetic.NAME, [arithmetic.NAME])
        return arithmetic.NAME if built_in else str(self.run.path / "data/validation.parquet")

    def default_benchmarks(self, of_protocol: str | None = None) -> str:
        lacks_test = self.run and self.own("builds_rows") and not self.run.problems_file("test").exists()
        if lacks_test and self.run:
            raise TandemError(f"{self.run.path} had too few problems to keep any for a test. Name some in BENCHMARKS.")
        if self.run and self.own_task and not self._has_answers():
            raise TandemError(f"The problems of {self.run.path} have no answers to score by. Name some in BENCHMARKS.")
        if not self.run and hardware.device() == "cpu":
            return arithmetic.NAME
        return self.own_task or published_benchmarks(of_protocol, self.own("writes_steps"))

    def _has_answers(self) -> bool:
        """Only a label-free run may hold out problems that have none."""
        if not self.own("label_free") or self.own_task == arithmetic.NAME:
            return True
        return any(problem.answer for problem in read_problems(str(self.own_task), answers_optional=True))

    def arithmetic_edition(self, *results: Path) -> int:
        """That of the first of these results to have been begun, else the run's, else the newest."""
        for stored in filter(None, map(stored_settings, results)):
            if arithmetic.NAME in stored.get("benchmarks", ()):
                return arithmetic.edition_in(stored)
        if self.run:
            return arithmetic.edition_in(self.run.description()["settings"]["tandem"])
        return arithmetic.EDITION

    def own_token_budget(self) -> int | None:
        if self.run and self.own_task not in (None, arithmetic.NAME):
            settings = self.run.description()["settings"]
            of_generator = self.own("generator") and settings["recipe"].get("attempt_tokens")
            return of_generator or settings["data"]["max_response_length"]
        return None

    def origin(self) -> dict[str, object]:
        if not self.run:
            return {}
        return {
            "run": str(self.run.path),
            "step": self.step,
            "arm": self.run.description()["settings"]["tandem"]["arm"],
            "step_metrics_sha256": _step_metrics_hash(self.run, self.step),
        } | seed_and_arm(self.run)


def published_benchmarks(of_protocol: str | None, writes_steps: bool | None) -> str:
    return of_protocol or (TANGOS_BENCHMARKS if writes_steps else benchmarks.DEFAULT)


def seed_and_arm(run: RunFolder) -> dict[str, Any]:
    """Runs that differ in their seed alone have the same hash."""
    description = run.description()
    return {
        "training_seed": description["settings"]["tandem"]["seed"],
        "arm_sha256": sha256_of(arm_identity(description)),
    }


def _own_judge(run: RunFolder | None) -> RewardFunction | None:
    stored = run and run.description()["settings"]["tandem"].get("val_reward")
    return choice if stored and not (choice := RewardFunction(**stored)).is_built_in else None


def reward_of(run: RunFolder | None) -> Reward:
    """What judges an evaluation: VAL_REWARD, else that of the run, else each problem's verifier."""
    return replace(_chosen_reward(run), verify=verify_patiently)


def _chosen_reward(run: RunFolder | None) -> Reward:
    asked = read_variable("VAL_REWARD")
    if asked and asked.lower() not in BOOLEANS:
        return Reward.load(located(asked, "VAL_REWARD"), decides_correctness=True)
    if asked and not BOOLEANS[asked.lower()]:
        return Reward()
    if asked and not run:
        raise TandemError(f"VAL_REWARD={asked} means a run's own reward, and there is no run. Give FILE.py:FUNCTION.")
    choice, recorded = _own_judge(run), "val_reward_sha256"
    if asked and run:
        stored = run.description()["settings"]["reward"]["custom_reward_function"]
        choice, recorded = RewardFunction(**stored | {"path": current_path(stored["path"])}), "reward_sha256"
    if not run or not choice:
        return Reward()
    note(f"judging by the run's own {choice}.")
    try:
        return Reward.load(choice, True, run.description().get(recorded))
    except TandemError as error:
        raise TandemError(
            f"{error} To choose the judge, set VAL_REWARD=FILE.py:FUNCTION or VAL_REWARD=math."
        ) from error


def _step_metrics_hash(run: RunFolder, step: int | None) -> str | None:
    """The step's timings are among its metrics, so no other run has the same."""
    return next((sha256_of(row) for row in run.metrics() if row["step"] == step), None)


def run_of(header: dict[str, Any]) -> RunFolder | None:
    """The run that a result came from, unless it is gone or another has taken its path."""
    origin = header["provenance"]
    run = RunFolder(Path(origin["run"])) if origin.get("run") else None
    if not run or not run.description_file.exists():
        return None
    if recorded := origin.get("step_metrics_sha256"):
        is_same = recorded == _step_metrics_hash(run, origin["step"])
    elif run.has_weights(origin["step"]):  # results of earlier releases have no such hash
        is_same = Model.find(str(run.weights(origin["step"]))).revision == header["settings"]["model"]
    else:
        is_same = datetime.fromisoformat(run.description()["started"]) <= datetime.fromisoformat(origin["finished"])
    return run if is_same else None


def examples_of(run: RunFolder | None, chosen: Path | None) -> Messages:
    """The worked examples of the `chosen` run, else of the one that is evaluated."""
    run = RunFolder(chosen.expanduser()) if chosen else run
    if run and not run.description_file.exists():
        raise TandemError(f"{run.path} is no run folder, so it has no examples to lend.")
    return run.description().get("examples", []) if run else []


def juniors_of(run: RunFolder | None) -> list[Model]:
    """Those that the run began with. A control has none, and gets the model that it started from."""
    if not run:
        return [Model.find(base_model())]
    models = run.description()["models"]
    juniors = [model for role, model in models.items() if role != "senior"] or [models["senior"]]
    return list({each["revision"]: _as_recorded(each, run, "junior") for each in juniors}.values())


def _as_recorded(recorded: dict[str, str], run: RunFolder, role: str) -> Model:
    model = Model.find(recorded["name"], recorded["revision"])
    if model.revision != recorded["revision"] or recorded.get(CONFIGS, model.configs_hash) != model.configs_hash:
        raise TandemError(f"{model.name} has changed since {run.path} was trained. Name a {role}.")
    return model
