"""What to evaluate: a Hub id, a checkpoint or a run folder, and the defaults that follow from it."""

from dataclasses import dataclass
from pathlib import Path

from tandem_rlvr.errors import TandemError
from tandem_rlvr.evaluation.journal import stored_settings
from tandem_rlvr.locations import checkpoint_root
from tandem_rlvr.models import Messages, Model, base_model
from tandem_rlvr.problems import arithmetic, benchmarks
from tandem_rlvr.runs import RunFolder
from tandem_rlvr.stack import hardware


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
        if run.description_file.exists():
            step = run.best_step()
            if step is None:
                raise TandemError(f"{run.path} has no save that was validated. Name a checkpoint under its hf/.")
            return cls(Model.find(str(run.weights(step))), run, step)
        model = Model.find(str(name))
        owner, number = RunFolder(model.folder.parent.parent), model.folder.name.removeprefix("global_step_")
        if owner.description_file.exists() and number.isdigit():
            return cls(model, owner, int(number))
        return cls(model, names_revision=bool(model.hub_revision) and "@" in str(name))

    @property
    def tag(self) -> str:
        if self.run:
            return f"{self.run.path.name}_step_{self.step}"
        return Path(self.model.name).name + (f"@{self.model.revision[:8]}" if self.names_revision else "")

    @property
    def own_task(self) -> str | None:
        """A cpu run's. Its model has no chance on the paper's benchmarks, and would need days for them."""
        settings = self.run.description()["settings"] if self.run else None
        if not self.run or not settings or settings["tandem"]["profile"] != "cpu":
            return None
        built_in = settings["data"]["train_files"] in (arithmetic.NAME, [arithmetic.NAME])
        return arithmetic.NAME if built_in else str(self.run.path / "data/validation.parquet")

    def default_benchmarks(self) -> str:
        return self.own_task or (arithmetic.NAME if not self.run and hardware.device() == "cpu" else benchmarks.DEFAULT)

    def arithmetic_edition(self, *results: Path) -> int:
        """That of the first of these results to have been begun, else the run's, else the newest."""
        for stored in filter(None, map(stored_settings, results)):
            if arithmetic.NAME in stored.get("benchmarks", ()):
                return stored.get("arithmetic_edition", arithmetic.UNSTATED_EDITION)
        if self.run:
            return self.run.description()["settings"]["tandem"].get("arithmetic_edition", arithmetic.UNSTATED_EDITION)
        return arithmetic.EDITION

    def own_token_budget(self) -> int | None:
        if self.run and self.own_task not in (None, arithmetic.NAME):
            return self.run.description()["settings"]["data"]["max_response_length"]
        return None

    def origin(self) -> dict[str, object]:
        if not self.run:
            return {}
        return {
            "run": str(self.run.path),
            "step": self.step,
            "arm": self.run.description()["settings"]["tandem"]["arm"],
        }


def examples_of(run: RunFolder | None, chosen: Path | None) -> Messages:
    """The worked examples of the `chosen` run, else of the one that is evaluated."""
    run = RunFolder(chosen.expanduser()) if chosen else run
    if run and not run.description_file.exists():
        raise TandemError(f"{run.path} is no run folder, so it has no examples to lend.")
    return run.description().get("examples", []) if run else []


def junior_of(run: RunFolder | None, chosen: str | None) -> Model:
    """A control has no junior, and gets the model that it started from."""
    if chosen or not run:
        return Model.find(chosen or base_model())
    if not run.description_file.exists():
        raise TandemError(f"The run {run.path} is gone, so its junior is unknown. Give --junior.")
    models = run.description()["models"]
    recorded = models.get("junior") or models["senior"]
    junior = Model.find(recorded["name"], recorded["revision"])
    if junior.revision != recorded["revision"]:
        raise TandemError(f"{junior.name} has changed since {run.path} was trained. Name a junior.")
    return junior
