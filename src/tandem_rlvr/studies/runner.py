"""Running a study through `tandem train` and `tandem eval all`, each of which resumes by itself."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from tandem_rlvr.core.errors import TandemError, note, printable
from tandem_rlvr.core.files import exclusive, read_json, require_unused, sha256_of, write_json
from tandem_rlvr.core.pins import PINS_FILE
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.stray_variables import REFUSED
from tandem_rlvr.core.variables import STUDY_VARIABLES, VARIABLES
from tandem_rlvr.report.arms import Arm, arrange, by_files
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.folders import result_folder
from tandem_rlvr.report.writing import write_report
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack.environment import CACHES
from tandem_rlvr.stack.fork_server import ServerApart
from tandem_rlvr.studies import commands
from tandem_rlvr.studies.forecast import ArmForecast
from tandem_rlvr.studies.study_file import OF_THE_MACHINE, OTHER_ARM, Cell, StudySpec, cells_of

FORMAT_VERSION = 1
PLACES = (*CACHES, "DATA_ROOT")  # which must not move with the commands' folder
# Of evaluation's variables, these replace what a recipe's runs are evaluated on.
CHOICE_OF_PROBLEMS = (
    "BENCHMARKS",
    "PHASES",
    *(name for name, _, _ in registry().EVALUATION_VARIABLES if not name.endswith("_MODEL")),
)


@dataclass
class Study:
    spec: StudySpec
    home: Path  # of its file, from where relative paths start
    folder: Path

    def __post_init__(self) -> None:
        self.cells = cells_of(self.spec)
        self._starts: dict[str, str] = {}  # each checked arm's starting model
        self._arms_checked: set[str] = set()  # those of which a run that has begun was held against its files
        self._current: set[str] = set()  # the cells whose results this launch has made, or held against their inputs

    def run(self) -> Comparison:
        self.prepare()
        if any(arm.training and not arm.training["found_models"] for arm in self.check()):
            self.check(fetches=True)  # which fails now for a model that the Hub does not supply
        self._require_current([cell for cell in self.cells if self.is_done(cell)])
        waiting = [cell for cell in self.cells if not self.is_done(cell)]
        if not self.spec.overlap:
            for cell in waiting:
                self.run_cell(cell)
            return self.report()
        with ThreadPoolExecutor(1) as beside, (self.folder / "evaluation.log").open("a") as log:
            evaluating = beside.submit(print, f"Evaluations write to {log.name}", flush=True)
            for cell in waiting:
                self._train_cell(cell)
                evaluating.result()
                evaluating = beside.submit(self._evaluate_cell, cell, log)
            evaluating.result()
        return self.report()

    @property
    def is_prepared(self) -> bool:
        return (self.folder / "study.json").exists()

    def prepare(self) -> None:
        if not self.is_prepared and not (self.folder / ".lock").exists():
            require_unused(self.folder, "Give another --out.")
        with exclusive(self.folder / ".lock", f"Another launch is preparing {self.folder}."):
            if self.spec.prepare:
                command = [*commands.python("tandem_rlvr.studies.preparing"), self.spec.prepare, str(self.folder)]
                if status := subprocess.run(command, cwd=self.home).returncode:
                    how = f"was ended by {signal.Signals(-status).name}" if status < 0 else "failed; its error is above"
                    raise TandemError(f"This launch has not begun any run, since the study's prepare {how}.")
            write_json(self.folder / "study.json", {"format_version": FORMAT_VERSION, **self.spec.model_dump()})

    def check(self, gpu_flags: Sequence[str] = (), fetches: bool = False) -> list[ArmForecast]:
        """Make dry runs, so that a fault in the last arm does not wait for the first, and return what they found.

        They are of each arm's first seed, which if it has begun also shows any file that has changed under it.
        `gpu_flags` describe the GPUs to plan for. With `fetches`, all that an arm needs is downloaded first.
        """
        forecasts, evaluation_hours = [], dict[str, float | None]()
        for cell in (cell for cell in self.cells if cell.seed in (None, self.spec.seeds[0])):
            print(printable(f"Checking {cell.arm}"), flush=True)
            gpus = [] if cell.train.get("PROFILE") == "cpu" else gpu_flags
            if fetches and cell.spec.recipe:
                self._fetch_training(cell, gpus)
            training = json.loads(self._train(cell, "--dry-run", "--json", *gpus)) if cell.spec.recipe else None
            start = _senior_of(cell, self.spec.step, training) if training else str(cell.spec.model)
            self._starts[cell.arm] = start
            self._arms_checked |= {cell.arm} if self._run_of(cell).has_begun() else set()
            runs_left = sum(not self.is_done(each) for each in self.cells if each.arm == cell.arm)
            evaluation = sha256_of([start, cell.evaluate, gpus])
            if runs_left and evaluation not in evaluation_hours and (not training or training["found_models"]):
                if fetches:
                    self._tandem(cell, ["fetch", "eval", *gpus], _as_variables(cell.evaluate) | {"MODEL": start})
                # The starting model has no run, so it is told whose evaluations there are.
                recipe = [f"--recipe={cell.spec.recipe}"] if training and training["has_own_episodes"] else []
                printed = self._evaluate(cell, start, "--dry-run", "--json", *recipe, *gpus)
                evaluation_hours[evaluation] = json.loads(printed)["gpu_hours"]
            forecasts.append(ArmForecast(cell.arm, runs_left, training, evaluation_hours.get(evaluation)))
        return forecasts

    def run_cell(self, cell: Cell) -> None:
        if self.is_done(cell):
            return self._require_current([cell])
        self._train_cell(cell)
        self._evaluate_cell(cell)

    def _train_cell(self, cell: Cell) -> None:
        print(printable(f"\n== {cell.name} ({self.cells.index(cell) + 1} of {len(self.cells)})"), flush=True)
        if cell.spec.recipe:
            self._train(cell)

    def _evaluate_cell(self, cell: Cell, log: IO[str] | None = None) -> None:
        self._evaluate(cell, cell.spec.model or str(self._run_of(cell).weights(self._step(cell))), log=log)
        write_json(self.results_of(cell) / "cell.json", self._receipt(cell))
        self._current.add(cell.name)

    def _require_current(self, cells: Sequence[Cell]) -> None:
        """Have the commands themselves compare each finished cell with its files, models and problems as they are now.

        Their dry runs refuse a run or a result that was made of other content, so a study has no rule of its own.
        """
        for cell in (cell for cell in cells if cell.name not in self._current):
            print(printable(f"Checking that the results of {cell.name} are current"), flush=True)
            run = self._run_of(cell)
            if cell.spec.recipe and cell.arm not in self._arms_checked:  # an arm's other seeds read the same files
                self._train(cell, "--dry-run")
                self._arms_checked.add(cell.arm)
            if cell.spec.recipe and not run.has_weights(self._step(cell)):
                note(f"the weights of {cell.name} are gone, so its results cannot be held against the benchmarks.")
            else:
                model = cell.spec.model or str(run.weights(self._step(cell)))
                self._evaluate(cell, model, "--dry-run", f"--tag={self.results_of(cell).name}")
            self._current.add(cell.name)

    def is_done(self, cell: Cell) -> bool:
        """Say whether the cell's commands have run to their end.

        `_require_current` checks that their inputs are unchanged.
        """
        if cell.spec.recipe and not self._chosen_step(cell):
            return False
        folder = self.results_of(cell)
        return (folder / "cell.json").exists() and read_json(folder / "cell.json") == self._receipt(cell)

    def results_of(self, cell: Cell) -> Path:
        return self.folder / "results" / (cell.name + (f"_step_{self._step(cell)}" if cell.spec.recipe else ""))

    def report(self) -> Comparison:
        if missing := [cell.name for cell in self.cells if not self.is_done(cell)]:
            raise TandemError(f"The study has not finished {', '.join(missing)}. Run it without --report.")
        self._require_current(self.cells)
        arms: dict[str, Arm] = {}
        for cell in self.cells:
            arms.setdefault(cell.arm, Arm(cell.label, [])).seeds.append(result_folder(self.results_of(cell)))
        on_other_runs = {cell.arm for cell in self.cells if cell.needs}  # which differ by seed, as they should
        for arm in (arm for name, arm in arms.items() if name not in on_other_runs):
            if len({seed.origin.get("arm_sha256") for seed in arm.seeds}) > 1 or by_files(arm.seeds)[1:]:
                raise TandemError(f"The runs of {arm.name} differ in more than their seeds. `tandem diff` shows how.")
        named = self.spec.arms.get(self.spec.baseline or "")
        baseline = next((c.label for c in self.cells if c.arm == self.spec.baseline or c.spec is named), None)
        outputs = (self.folder / name for name in ("report.html", "figures", "tables"))
        return write_report(arrange(list(arms.values()), baseline, {}), *outputs)

    def _run_of(self, cell: Cell) -> RunFolder:
        return RunFolder(self.folder / "runs" / cell.name)

    def _is_trained(self, cell: Cell) -> bool:
        run = self._run_of(cell)
        return run.has_begun() and run.is_finished(run.description()["settings"]["trainer"]["total_training_steps"])

    def _chosen_step(self, cell: Cell) -> int | None:
        run = self._run_of(cell)
        return run.best_step() if self.spec.step == "best" else max(run.exported_steps(), default=None)

    def _step(self, cell: Cell) -> int:
        if step := self._chosen_step(cell):
            return step
        raise TandemError(f"{self._run_of(cell).path} has no {self.spec.step} save to evaluate.")

    def _receipt(self, cell: Cell) -> dict[str, Any]:
        """Return a record of what the cell asked for and what came of it.

        While it matches, no command needs to start again.
        """
        asked = [cell.spec.recipe, cell.spec.model, cell.train, cell.evaluate, self.spec.environment]
        run = self._run_of(cell)
        return {
            "asked_sha256": sha256_of([asked, run.metrics()[-1:]]),
            "results": sorted(path.name for path in self.results_of(cell).glob("*.json") if path.name != "cell.json"),
        }

    def _training(self, cell: Cell) -> tuple[list[str], dict[str, str]]:
        """Return the overrides and the variables of the cell's run."""
        overrides = [f"{key}={value}" for key, value in cell.train.items() if "." in key]
        variables = {key: value for key, value in cell.train.items() if "." not in key}
        variables |= {"SEED": str(cell.seed), "CKPT_DIR": str(self._run_of(cell).path), "EXP_NAME": cell.name}
        return overrides, variables

    def _train(self, cell: Cell, *flags: str) -> str:
        overrides, variables = self._training(cell)
        return self._tandem(cell, ["train", str(cell.spec.recipe), *flags, *overrides], variables)

    def _fetch_training(self, cell: Cell, gpu_flags: Sequence[str]) -> None:
        """Download what the cell's run needs, and the problems that the cell's variables choose for its evaluation."""
        overrides, variables = self._training(cell)
        chosen = {name: value for name, value in _as_variables(cell.evaluate).items() if name in CHOICE_OF_PROBLEMS}
        self._tandem(cell, ["fetch", *gpu_flags, str(cell.spec.recipe), *overrides], variables | chosen)

    def _evaluate(self, cell: Cell, model: str, *flags: str, log: IO[str] | None = None) -> str:
        given = [key if value == "true" else f"{key}={value}" for key, value in cell.evaluate.items() if key[0] == "-"]
        variables = {key: value for key, value in cell.evaluate.items() if key[0] != "-"}
        tag = cell.name if flags else self.results_of(cell).name
        variables |= {"MODEL": model, "RESULTS_ROOT": str(self.folder / "results"), "TAG": tag}
        return self._tandem(cell, ["eval", "all", *given, *flags], variables, log)

    def _tandem(
        self, cell: Cell, arguments: Sequence[str], variables: Mapping[str, str], log: IO[str] | None = None
    ) -> str:
        """Run a `tandem` command for the cell. For a dry run, return what it printed."""
        only_plans = "--dry-run" in arguments or arguments[0] == "fetch"

        def save_of(arm: re.Match[str]) -> str:
            """Return the checkpoint of another arm.

            In a dry run, an arm that is not trained yet gives its starting model.
            """
            other = next(each for each in self.cells if (each.arm, each.seed) == (arm[1], cell.seed))
            if only_plans and not self._chosen_step(other):
                return self._starts[other.arm]
            if not only_plans and not self._is_trained(other):
                raise TandemError(f"{cell.name} needs {other.name}, which has not finished. Run that first.")
            return str(self._run_of(other).weights(self._step(other)))

        def filled(text: str) -> str:
            return OTHER_ARM.sub(save_of, text).replace("{out}", str(self.folder))

        own = {name: filled(value) for name, value in (self.spec.environment | dict(variables)).items()}
        own[STUDY_VARIABLES] = ",".join(own)
        own |= {PINS_FILE: str(self.folder / "pins.json")} if self.is_prepared else {}
        command = [*commands.python("tandem_rlvr", self._server), *map(filled, arguments)]
        output = subprocess.PIPE if "--dry-run" in arguments else log
        ended = subprocess.run(
            command, env=self._environment | own, cwd=self.home, stdout=output, stderr=log, text=True
        )
        if ended.returncode:
            where = f"at the end of {log.name}" if log else "above"
            raise TandemError(f"`tandem {arguments[0]}` failed for {cell.name}; its error is {where}. A rerun resumes.")
        return ended.stdout or ""

    @cached_property
    def _server(self) -> ServerApart | None:
        """The server whose forks run the commands, if they can have one."""
        shared = {name: value.replace("{out}", str(self.folder)) for name, value in self.spec.environment.items()}
        return commands.start_server(self._environment | shared, self.home)

    @cached_property
    def _environment(self) -> dict[str, str]:
        """Return the environment of a cell's command. A variable that is set to nothing also overrules train/env.sh."""
        ours = [name for name in (*VARIABLES, *REFUSED) if name not in OF_THE_MACHINE]
        if ignored := [name for name in ours if os.environ.get(name) and name not in ("CKPT_ROOT", "RESULTS_ROOT")]:
            note(f"a study takes its settings from its file alone, and ignores {', '.join(ignored)}.")
        places = {
            name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in PLACES if os.environ.get(name)
        }
        return os.environ | dict.fromkeys(ours, "") | places


def _as_variables(evaluate: Mapping[str, str]) -> dict[str, str]:
    """Return an arm's settings of evaluation with each flag under its variable's name, if it has one."""
    names = {f"--{each.flag.replace('_', '-')}": name for name, each in VARIABLES.items() if each.flag}
    return {names.get(key, key): value for key, value in evaluate.items() if key in names or key[0] != "-"}


def _senior_of(cell: Cell, step: str, training: Mapping[str, Any]) -> str:
    """Return the model that the run starts from, which stands in for its result when its evaluation is checked."""
    settings = training["settings"]
    trainer = settings["trainer"]
    if trainer["save_freq"] <= 0:
        raise TandemError(f"The arm {cell.arm} never saves, so there would be nothing to evaluate. Set SAVE_FREQ.")
    if step == "best" and trainer["test_freq"] <= 0:
        raise TandemError(
            f"The arm {cell.arm} never validates, so it has no best step. Set TEST_FREQ, or `step: last`."
        )
    unstated = [name for name in training["evaluation_variables"] if name not in cell.evaluate]
    if unstated:
        raise TandemError(
            f"The recipe of {cell.arm} has its own defaults for evaluation. So that all arms get the same, set "
            f"{', '.join(unstated)} under evaluate."
        )
    return settings["actor_rollout_ref"]["model"]["path"]
