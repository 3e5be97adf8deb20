"""What to evaluate: a Hub id, a checkpoint or a run folder, and the defaults that follow from it."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages
from tandem_rlvr.core.settings import RewardFunction, Settings, is_tested_on_own_problems
from tandem_rlvr.core.variables import BOOLEANS, read_variable
from tandem_rlvr.data.reading.reader import read_stored
from tandem_rlvr.data.sets import arithmetic, benchmarks, from_environment
from tandem_rlvr.models.model import CONFIGS, Model, base_model
from tandem_rlvr.rewards.reward import Reward, located, verify_patiently
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.stack import hardware
from tandem_rlvr.tasks.environments import environment as environments
from tandem_rlvr.tasks.own import OwnTask
from tandem_rlvr.tasks.task import BUILT_IN, load_task
from tandem_rlvr.training.config.identity import arm_hashes
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.config.trees import plain, typed

# What a result's provenance says of its run.
ORIGIN = ("run", "step", "arm", "step_metrics_sha256", "training_seed", "arm_sha256", "arm_files_sha256")


@dataclass(frozen=True)
class Target:
    model: Model
    run: RunFolder | None = None
    step: int | None = None
    names_revision: bool = False

    @classmethod
    def find(cls, name: str | None) -> "Target":
        """Find a model, and the run and step that it is of, if any. Without a name, take the latest run."""
        run = RunFolder(Path(name).expanduser().resolve()) if name else RunFolder.latest(checkpoint_root())
        if run is None:
            raise TandemError(f"No run in {checkpoint_root()} has a best checkpoint yet. Train one, or set MODEL.")
        model = Model.find(str(run.path if run.description_file.exists() else name))
        if run.description_file.exists():
            return cls(model, run, run.best_step())
        if owner := RunFolder.that_saved(model.folder):
            return cls(model, owner, int(model.folder.name.removeprefix("global_step_")))
        return cls(model, names_revision=bool(model.hub_revision) and "@" in str(name))

    @classmethod
    def to_evaluate(cls, name: str | None, thinking: bool | None) -> "Target":
        """Find the model to evaluate, which in a run must be that of its first trained role."""
        target = cls.find(name)
        if target.run and target.step and target.model.folder.parent.name != "hf":
            role = target.model.folder.parent.name.removeprefix("hf_")
            if role in target.run.further_trained():
                raise TandemError(
                    f"That is the run's {role}. To evaluate the run, name {target.run.weights(target.step)}."
                )
        return target.with_thinking(thinking)

    def with_thinking(self, asked: bool | None) -> "Target":
        """Turn the model's thinking mode on or off. By default it is as it was in training."""
        return replace(self, model=self.model.with_thinking(bool(self.own("thinking")) if asked is None else asked))

    def own(self, key: str) -> Any:
        """Return the setting `tandem.KEY` of the model's run, or None if there is no run."""
        return self.run.description()["settings"]["tandem"].get(key) if self.run else None

    def settings(self) -> Settings:
        assert self.run
        return typed(plain(self.run.description()["settings"]))

    def recipe(self, asked: str | None = None) -> tuple[Recipe, Settings] | None:
        """Return the recipe whose evaluations apply, with its settings, or None if the general evaluations do.

        `asked` names a recipe in place of the run's. Unless it is the run's own, it has its default settings.
        """
        description = self.run.description() if self.run else {}
        if asked:
            recipe = find_recipe(asked)
            return recipe, self.settings() if recipe.name == self.own("arm") else Draft(recipe, []).settings()
        if not (name := description.get("evaluated_as")):
            return None
        try:
            return find_recipe(name, (description["recipe"] or {}).get("sha256")), self.settings()
        except TandemError as error:
            raise TandemError(f"{error} To evaluate by a file as it is now, name it in EVAL_RECIPE.") from error

    def model_of(self, role: str | None) -> Model | None:
        """Return the model that the run had in a further role. If that role was trained, it is as of this step."""
        if not (self.run and role and (recorded := self.run.description()["role_models"].get(role))):
            return None
        if self.step and role in self.run.further_trained():
            template = self.run.description()["settings"]["roles"][role]["chat_template"]
            return Model.find(str(self.run.weights(self.step, role))).with_template(template)
        return _as_recorded(recorded, self.run, role).as_trained()

    def further_trained(self) -> Model | None:
        """Return the model of the run's first further trained role, as of this step, if the run has such a role."""
        return self.model_of(next(iter(self.run.further_trained()), None)) if self.run else None

    @property
    def tag(self) -> str:
        if self.run:
            return f"{self.run.path.name}_step_{self.step}"
        return Path(self.model.name).name + (f"@{self.model.revision[:8]}" if self.names_revision else "")

    @property
    def own_problems(self) -> str | None:
        """The run's own held-out problems, if it is evaluated on those and not on published benchmarks."""
        if not self.run:
            return None
        if self.run.problems_file("test").exists():
            return str(self.run.problems_file("test"))
        settings, graders = self.run.description()["settings"], self.run.description()["grader"]
        if not is_tested_on_own_problems(settings["tandem"], {*BUILT_IN, ENVIRONMENT_TASK} & graders.keys()):
            return None
        sets = (*arithmetic.SETS, from_environment.NAME)
        generated = (name for name in sets if settings["data"]["train_files"] in (name, [name]))
        return next(generated, str(self.run.problems_file("validation")))

    def default_benchmarks(self, published: str | None = None) -> str:
        """Return the run's own test problems if it has any, else the `published` benchmarks, else the paper's."""
        lacks_test = self.run and self.own("builds_rows") and not self.run.problems_file("test").exists()
        if lacks_test and self.run:
            raise TandemError(f"{self.run.path} had too few problems to keep any for a test. Name some in BENCHMARKS.")
        if self.run and self.own_problems and not self._has_answers():
            raise TandemError(f"The problems of {self.run.path} have no answers to score by. Name some in BENCHMARKS.")
        if not self.run and hardware.device() == "cpu":
            return arithmetic.NAME
        return self.own_problems or published or benchmarks.DEFAULT

    def _has_answers(self) -> bool:
        """Say whether the run's own test problems have answers.

        Only a label-free run may hold out problems that have none.
        """
        if not self.own("label_free") or self.own_problems in arithmetic.SETS:
            return True
        return any(problem.can_be_graded for problem in read_stored(Path(str(self.own_problems))))

    def own_token_budget(self, preferred: int | None = None) -> int | None:
        """Return a response's budget on the run's own test problems, which by default is what it had in training."""
        is_built_in_task = self.own_problems in arithmetic.SETS and not self.own("environment")
        if self.run and self.own_problems and not is_built_in_task:
            return preferred or self.run.description()["settings"]["data"]["max_response_length"]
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


def seed_and_arm(run: RunFolder) -> dict[str, Any]:
    """Return a run's seed, and the hashes that it shares with the runs that differ from it in their seed alone."""
    description = run.description()
    return {"training_seed": description["settings"]["tandem"]["seed"], **arm_hashes(description)}


def task_of_run(run: RunFolder | None) -> OwnTask | None:
    """Load the task that TASK names, else the run's own, if it had one."""
    if read_variable("TASK") or not run or not (recorded := run.description()["task"]):
        return load_task(read_variable("TASK"))
    try:
        return load_task(run.description()["settings"]["tandem"]["task"], recorded["sha256"])
    except TandemError as error:
        raise TandemError(f"{error} To choose the task, set TASK=FILE.py:NAME or TASK=built-in.") from error


def environment_of_run(run: RunFolder | None, asked: str | None = None) -> environments.Environment | None:
    """Load the environment that is `asked` for or that RL_ENV names, else the run's. Its limits are found alike."""
    description = run.description() if run else {}
    own = description.get("settings", {}).get("tandem", {})
    limits = {name: read_variable(variable, own.get(key)) for name, (variable, key) in environments.LIMITS.items()}
    if named := asked or read_variable("RL_ENV"):
        return environments.load_environment(named, **limits)
    try:
        recorded = (description.get("environment") or {}).get("sha256")
        return environments.load_environment(own.get("environment"), recorded, **limits)
    except TandemError as error:
        raise TandemError(f"{error} To choose the environment, set RL_ENV.") from error


def _own_judge(run: RunFolder | None) -> RewardFunction | None:
    stored = run and run.description()["settings"]["tandem"].get("val_reward")
    return choice if stored and not (choice := RewardFunction(**stored)).is_built_in else None


def reward_of(run: RunFolder | None) -> Reward:
    """Return what judges an evaluation: VAL_REWARD, else that of the run, else each problem's task."""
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
        choice, recorded = RewardFunction(**stored), "reward_sha256"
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
    """Return a hash of the step's metrics, which identifies the run, since they include its timings."""
    return next((sha256_of(row) for row in run.metrics() if row["step"] == step), None)


def run_of(header: dict[str, Any]) -> RunFolder | None:
    """Return the run that a result came from, or None if it is gone or another run has taken its path."""
    origin = header["provenance"]
    run = RunFolder(Path(origin["run"])) if origin.get("run") else None
    if not run or not run.description_file.exists():
        return None
    if recorded := origin.get("step_metrics_sha256"):
        is_same = recorded == _step_metrics_hash(run, origin["step"])
    elif run.has_weights(origin["step"]):  # A result that has no such hash is matched by its weights.
        is_same = Model.find(str(run.weights(origin["step"]))).revision == header["settings"]["model"]
    else:
        is_same = datetime.fromisoformat(run.description()["started"]) <= datetime.fromisoformat(origin["finished"])
    return run if is_same else None


def examples_of(run: RunFolder | None, chosen: Path | None) -> Messages:
    """Return the worked examples of the `chosen` run, or else those of the run that is evaluated."""
    run = RunFolder(chosen.expanduser()) if chosen else run
    if run and not run.description_file.exists():
        raise TandemError(f"{run.path} is no run folder, so it has no examples to lend.")
    return run.description()["examples"] if run else []


def juniors_of(run: RunFolder | None) -> list[Model]:
    """Return the juniors that the run began with. A control has none, and gets the model that it started from."""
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
