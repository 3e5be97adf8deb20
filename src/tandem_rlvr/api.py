"""The public functions. Import them from `tandem_rlvr`."""

import asyncio
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem, with_distinct_ids
from tandem_rlvr.core.responses import Grade, Response
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.rollouts import RolloutJob, sample_team
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.stack.environment import NO_TELEMETRY
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.rewards import grade_of
from tandem_rlvr.tasks.sets import benchmarks
from tandem_rlvr.tasks.task import task_of

PathLike = str | os.PathLike[str]
# A result's lists with an entry for each sample, and the columns that they become.
SAMPLE_COLUMNS = {
    "texts": "text",
    "correct": "correct",
    "statuses": "status",
    "finish_reasons": "finish_reason",
    "rewards": "reward",
    "details": "detail",
}


def grade(response: str, against: str | Problem) -> Grade:
    """Returns the response's grade, by a maths problem's gold answer or by a problem's own task."""
    problem = against if isinstance(against, Problem) else math.problem("", 0, math.prompt(""), str(against))
    return grade_of(task_of(problem).verify(problem, response))


def read_problems(source: PathLike, *, drop_odd_rows: bool = False) -> list[Problem]:
    """Returns the problems of a file, a benchmark's name or a Hub id, as evaluation reads them."""
    os.environ.update(NO_TELEMETRY)
    name = os.fspath(source)
    return with_distinct_ids(benchmarks.load_one(name, drop_odd_rows=drop_odd_rows), name)


def read_metrics(run: PathLike) -> pd.DataFrame:
    """Returns a run's metrics, with a row for each step and the step as the index."""
    rows = RunFolder.at(Path(run)).metrics()
    return pd.DataFrame(rows, columns=None if rows else ["step"]).set_index("step")


def read_rollouts(run: PathLike, step: int, *, validation: bool = False) -> pd.DataFrame:
    """Returns what a run sampled in one step, or in the validation after it, with a row for each response."""
    folder = RunFolder.at(Path(run))
    file = folder.validation_file(step) if validation else folder.rollouts_file(step)
    if not file.exists():
        raise TandemError(f"The run has no rollouts for step {step}: there is no {file}.")
    return pd.DataFrame(folder.records(step, validation))


def read_result(file: PathLike) -> pd.DataFrame:
    """Returns a result, with a row for each sample, or in refine for each round of one. `attrs` holds its summary."""
    path = Path(file).expanduser()
    header = results.read_header(path, "solo", "handoff", "legibility", "refine", "verify", "first_error")
    if header["phase"] == "legibility":
        frame = pd.DataFrame(results.read_entries(path, "per_sample"))
    elif header["phase"] == "refine":
        frame = pd.DataFrame(
            {name: gen[name] for name in ("benchmark", "set", "idx", "gold")}
            | {"sample_idx": sample, "round": number}
            | {key: value for key, value in each.items() if key != "token_ids"}
            for gen in results.read_entries(path, "gens")
            for sample, chain in enumerate(gen["chains"])
            for number, each in enumerate(chain)
        )
    elif header["phase"] in ("verify", "first_error"):
        frame = pd.DataFrame(
            {name: gen[name] for name in ("benchmark", "idx")} | {"sample_idx": sample} | solution
            for gen in results.read_entries(path, "gens")
            for sample, solution in enumerate(gen["solutions"])
        )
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


def sample(
    problems: Sequence[Problem],
    senior: PathLike,
    junior: PathLike,
    *,
    schedule: Schedule | None = None,
    n: int = 1,
    temperature: float = 0.6,
    max_tokens: int = 3000,
    seed: int = 0,
    log: PathLike = "engines.log",
    thinking: bool | None = None,
) -> list[Response]:
    """Returns `n` graded responses to each problem in turn, which the two models wrote together.

    A model is a folder, a Hub id, or a run folder for its best step. What the engines print goes to `log`. They start
    processes, so a script must call this under `if __name__ == "__main__":`.
    """
    if not problems or n < 1:
        raise TandemError(f"There is nothing to sample: {len(problems)} problem(s), and n={n}.")
    os.environ.update(NO_TELEMETRY)
    first, second = Target.find(os.fspath(senior)).with_thinking(thinking).model, Target.find(os.fspath(junior)).model
    sampling = Sampling(temperature, max_tokens=max_tokens)
    job = RolloutJob(first, second, list(problems), schedule or Schedule(), "auto", sampling, n, seed)
    with ThreadPoolExecutor(1) as thread:  # a notebook's own event loop holds this one
        return thread.submit(asyncio.run, sample_team(job, Path(log))).result()
