"""A study's YAML file, and the runs that it asks for."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, ValidationError

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import KINDS, VARIABLES, Command, fits, kind_of_role_variable
from tandem_rlvr.evaluation.folders import WITH_JUNIOR

SET_BY_STUDY = ("SEED", "CKPT_DIR", "CKPT_ROOT", "EXP_NAME", "RESULTS_ROOT", "MODEL", "TAG")
# These describe the machine, so they come from the caller. Any other of ours would change the study unseen.
OF_THE_MACHINE = (
    *("GPUS", "TRAIN_GPUS", "NNODES", "RAY_ADDRESS", "ROLLOUT_GPU_UTIL", "GPU_UTIL", "SINGLE_GPU", "CHECK_FIT"),
    *("DATA_ROOT", "TANDEM_DEVICE", "TANDEM_ENV_BIN", "JUNIOR_API_KEY", "PROJECT_NAME", "GPU_CACHE_MB"),
)
# A run's own defaults for these would differ between arms or seeds, and then their results could not be paired.
MUST_STATE = {
    "JUNIOR": ("BASE_MODEL", "POLICY_MODEL", "JUNIOR_MODEL", "JUNIOR_POOL"),
    "BENCHMARKS": ("TRAIN_FILES", "VAL_FILES", "TEST_FILES"),
}
OTHER_ARM = re.compile(r"\{arm:(.*?)\}")  # in a value: the evaluated save of that arm's run on the same seed
NAME = re.compile(r"\w[\w.-]{0,59}")


def _with_commas(value: Any) -> Any:
    return ",".join(value) if isinstance(value, list) and all(isinstance(each, str) for each in value) else value


Value = Annotated[str, BeforeValidator(_with_commas), Field(min_length=1)]
Values = Annotated[dict[str, Value], BeforeValidator(lambda value: value or {})]
Sweep = dict[str, Annotated[list[Value], Field(min_length=1)]]


class TextLoader(yaml.BaseLoader):
    """A YAML loader that keeps every value as it was typed. YAML itself would read 010 as 8, and `off` as false."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, uses in Counter(str(key.value) for key, _ in node.value).items():
            if uses > 1:
                raise yaml.MarkedYAMLError(problem=f"{key} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


class ArmSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    recipe: str | None = None
    model: str | None = None  # evaluated as it is
    label: str | None = None
    train: Values = {}
    evaluate: Values = {}
    sweep: Sweep = {}


class StudySpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    arms: Annotated[dict[str, ArmSpec], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0]
    baseline: str | None = None
    step: Literal["best", "last"] = "best"
    overlap: bool = False
    prepare: str | None = None
    environment: Values = {}
    train: Values = {}
    evaluate: Values = {}
    sweep: Sweep = {}


@dataclass(frozen=True)
class Cell:
    """One cell of a study: a model to evaluate, and how it is trained."""

    arm: str  # with its swept values
    label: str
    spec: ArmSpec
    seed: int | None
    train: dict[str, str]
    evaluate: dict[str, str]

    @property
    def name(self) -> str:
        return self.arm if self.seed is None else f"{self.arm}_seed_{self.seed}"

    @property
    def needs(self) -> list[str]:
        """The other arms whose checkpoints this cell's settings name."""
        return OTHER_ARM.findall(" ".join([*self.train.values(), *self.evaluate.values()]))


def read_study(file: Path) -> StudySpec:
    if not file.is_file():
        raise TandemError(f"The study's file {file} was not found.")
    try:
        with file.open("rb") as text:
            return StudySpec.model_validate(yaml.load(text, TextLoader))
    except yaml.YAMLError as error:
        raise TandemError(f"{file} is not valid YAML: {error}") from error
    except RecursionError:
        raise TandemError(f"{file} is nested too deeply to be a study. See docs/STUDIES.md.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its top level"
        cause = "is no key of a study" if fault["type"] == "extra_forbidden" else f"is wrong: {fault['msg']}"
        raise TandemError(f"{file}: {where} {cause}. See docs/STUDIES.md.") from None


def cells_of(study: StudySpec) -> list[Cell]:
    """Return the study's cells, seed by seed, so that a study which is cut short has every arm."""
    if len(set(study.seeds)) < len(study.seeds):
        raise TandemError("The study names a seed twice.")
    for name in study.environment.keys() & VARIABLES.keys():
        _require_allowed(name)
        if name not in OF_THE_MACHINE:
            raise TandemError(f"{name} goes under train or evaluate, and not under environment.")
    cells = []
    for seed, (name, arm) in product(study.seeds, study.arms.items()):
        if not NAME.fullmatch(name):
            raise TandemError(f"The arm {name!r} names folders, so it takes letters, digits and _.- only. Use a label.")
        if bool(arm.recipe) == bool(arm.model) or (arm.model and (arm.train or arm.sweep)):
            raise TandemError(f"The arm {name} needs either a recipe to train, or a model and no training settings.")
        evaluate = _checked(study.evaluate | arm.evaluate, "eval all")
        if arm.model:
            cells += [Cell(name, arm.label or name, arm, None, {}, evaluate)] if seed == study.seeds[0] else []
            continue
        sweep = {key: values for key, values in study.sweep.items() if key not in arm.train} | arm.sweep
        for values in product(*sweep.values()):
            swept = dict(zip(sweep, values, strict=True))
            folder = "_".join([name, *(_slug(f"{key.rpartition('.')[2]}-{Path(v).name}") for key, v in swept.items())])
            label = ", ".join([arm.label or name, *(f"{key}={value}" for key, value in swept.items())])
            cells.append(Cell(folder, label, arm, seed, _checked(study.train | arm.train | swept, "train"), evaluate))
    _require_distinct_and_pairable(cells, study)
    return cells


def _slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)[:50]


def _checked(given: dict[str, str], command: Command) -> dict[str, str]:
    """Check an arm's settings for a command.

    A key with a dot is an override of training, and one with -- is a flag of eval.
    """
    known = [name for name, variable in VARIABLES.items() if command in variable.commands]
    for key, value in given.items():
        _require_allowed(key)
        if "." in key if command == "train" else key.startswith("--"):
            continue
        kind = VARIABLES[key].kind if key in known else kind_of_role_variable(key)
        near = difflib.get_close_matches(key.upper(), known, n=1, cutoff=0.9 if kind else 0.6)
        is_the_other_commands = key in VARIABLES and VARIABLES[key].settings
        if kind is None or (key not in known and (near or is_the_other_commands)):
            raise TandemError(
                f"`tandem {command}` does not read {key}.{''.join(f' Did you mean {name}?' for name in near)}"
            )
        if not fits(value, kind):
            raise TandemError(f"{key}={value} must be {KINDS[kind]}.")
    return given


def _require_allowed(key: str) -> None:
    if key in SET_BY_STUDY or key == "tandem.seed":
        raise TandemError(f"The study sets {key} itself, so its file cannot.")
    if key == "JUNIOR_API_KEY":
        raise TandemError("A key does not belong in a study's file. Export JUNIOR_API_KEY.")


def _meets_junior(cell: Cell) -> bool:
    return any(phase in cell.evaluate.get("PHASES", phase) for phase in WITH_JUNIOR)


def _require_distinct_and_pairable(cells: list[Cell], study: StudySpec) -> None:
    for what, values in (("folder", [c.name for c in cells]), ("label", {c.arm: c.label for c in cells}.values())):
        if repeated := [value for value, uses in Counter(values).items() if uses > 1]:
            raise TandemError(f"Two of the study's arms would have the {what} {repeated[0]}.")
    for needed, causes in MUST_STATE.items():
        cause = next((key for cell in cells for key in causes if key in cell.train), None)
        if cause and any(needed not in cell.evaluate and (needed != "JUNIOR" or _meets_junior(cell)) for cell in cells):
            raise TandemError(f"The study sets {cause}, so that all arms get the same it must set evaluate.{needed}.")
    for position, cell in enumerate(cells):
        earlier = {each.arm for each in cells[:position] if each.spec.recipe and each.seed == cell.seed}
        if unknown := [arm for arm in cell.needs if arm not in earlier]:
            raise TandemError(f"{cell.arm} names {{arm:{unknown[0]}}}. Both must be trained arms, and that one first.")
    if study.baseline and study.baseline not in {*study.arms, *(cell.arm for cell in cells)}:
        raise TandemError(f"The baseline {study.baseline} is none of: {', '.join(study.arms)}.")
