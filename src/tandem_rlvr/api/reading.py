"""The public functions that start no engine: grading a text, and reading problems, runs and results."""

import json
import os
from pathlib import Path

import pandas as pd

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem, with_distinct_ids
from tandem_rlvr.core.responses import Grade
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.runs import results
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack.environment import NO_TELEMETRY
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.task import is_known, load_task, task_of
from tandem_rlvr.tasks.verdict import grade_of

PathLike = str | os.PathLike[str]
# A result's lists with an entry for each sample, and the columns that they become.
SAMPLE_COLUMNS = {
    "texts": "text",
    "correct": "correct",
    "statuses": "status",
    "finish_reasons": "finish_reason",
    "rewards": "reward",
    "details": "detail",
    "episodes": "episode",
    "interactions": "interaction",
}


def grade(response: str, against: str | Problem, *, task: str | None = None) -> Grade:
    """Return the response's grade, by a maths problem's gold answer or by a problem's own task.

    `task`, or else the variable TASK, loads a task of your own as FILE.py:NAME, if `read_problems` has not done so.
    """
    problem = against if isinstance(against, Problem) else math.problem("", 0, math.prompt(""), str(against))
    if task or not is_known(problem.task):
        own = load_task(task or read_variable("TASK"))
        problem = own.posed(problem) if own else problem
    return grade_of(task_of(problem).verify(problem, response))


def read_problems(source: PathLike, *, drop_odd_rows: bool = False, task: str | None = None) -> list[Problem]:
    """Return the problems of a file, a benchmark's name or a Hub id, as evaluation reads them.

    `task`, or else the variable TASK, makes them problems of a task of your own, which is given as FILE.py:NAME.
    """
    os.environ.update(NO_TELEMETRY)
    name, own = os.fspath(source), load_task(task or read_variable("TASK"))
    return with_distinct_ids(benchmarks.load_one(name, drop_odd_rows=drop_odd_rows, task=own), name)


def read_metrics(run: PathLike) -> pd.DataFrame:
    """Return a run's metrics, with a row for each step and the step as the index."""
    rows = RunFolder.at(Path(run)).metrics()
    return pd.DataFrame(rows, columns=None if rows else ["step"]).set_index("step")


def read_rollouts(run: PathLike, step: int, *, validation: bool = False) -> pd.DataFrame:
    """Return what a run sampled in one step, or in the validation after it, with a row for each response."""
    folder = RunFolder.at(Path(run))
    file = folder.validation_file(step) if validation else folder.rollouts_file(step)
    if not file.exists():
        raise TandemError(f"The run has no rollouts for step {step}: there is no {file}.")
    return pd.DataFrame(folder.records(step, validation))


def read_result(file: PathLike) -> pd.DataFrame:
    """Return a result, with a row for each sample, or for each round of a chain. `attrs` holds its summary."""
    from tandem_rlvr.evaluation.phase import reader_of  # Grading a text should not wait for this import.

    path = Path(file).expanduser()
    header = results.read_header(path)
    if header["phase"] == "drift":
        raise TandemError(f"{path} is a drift result, which has no samples. Read it as JSON.")
    if header["phase"] == "legibility":
        frame = pd.DataFrame(results.read_entries(path, "per_sample"))
    elif reader := reader_of(header["phase"]):
        frame = pd.DataFrame(row for gen in results.read_entries(path, "gens") for row in reader.samples(gen))
    else:
        frame = pd.DataFrame(
            {name: gen[name] for name in ("benchmark", "set", "idx", "gold")}
            | {"sample_idx": sample}
            | {column: gen[name][sample] for name, column in SAMPLE_COLUMNS.items() if name in gen}
            for gen in results.read_entries(path, "gens")
            for sample in range(len(gen["texts"]))
        )
    frame.attrs = json.loads(json.dumps(header))  # as plain dicts
    return frame
