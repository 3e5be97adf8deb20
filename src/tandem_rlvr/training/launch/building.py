"""Running a recipe's `build_rows` before it trains, on this machine's own engines."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.training.launch.data import RunData, short_enough
from tandem_rlvr.training.launch.data_sampler import LocalDataSampler

ROWS = "training rows"  # among the figures


@dataclass(frozen=True)
class BuiltRows:
    """What a recipe has made of a run's problems."""

    train: list[Problem]
    validation: list[Problem]
    test: list[Problem]
    figures: dict[str, float]

    def write(self, run: RunFolder) -> None:
        write_parquet(run.problems_file("train", built=True), self.train)
        write_parquet(run.problems_file("validation", built=True), self.validation)
        run.problems_file("test").unlink(missing_ok=True)
        if self.test:
            write_parquet(run.problems_file("test"), self.test)
        write_json(run.built_file, self.figures)


def rows_begun_with(run: RunFolder) -> int | None:
    """Return the number of training rows of a run that has begun, or None. Such a run keeps the rows that it built."""
    if not (run.has_begun() and run.description()["settings"]["tandem"].get("builds_rows")):
        return None
    for file in (run.built_file, *(run.problems_file(name, built=True) for name in ("train", "validation"))):
        if not file.exists():
            raise TandemError(f"The run cannot resume, as {file} is gone. Set another EXP_NAME.")
    return read_json(run.built_file)[ROWS]


def build(recipe: Recipe, settings: Settings, data: RunData, models: Mapping[str, Model], judge: Reward) -> BuiltRows:
    """Run the recipe's `build_rows`, and drop the rows that are too long. `models` has each role's model."""
    assert recipe.build_rows
    problems = [each.without_answer() if settings.tandem.label_free else each for each in data.problems["train"]]
    with ExitStack() as open_files, blaming(f"The recipe {recipe.name} failed to build its rows"):
        sampler = LocalDataSampler(settings, models, judge, open_files)
        train, validation, test = asyncio.run(recipe.build_rows(problems, data.problems["validation"], sampler))
    kept = []
    for purpose, rows, least in (("training", train, settings.data.train_batch_size), ("validation", validation, 1)):
        numbered = [replace(row, index=index) for index, row in enumerate(rows)]
        kept.append(short_enough(f"{purpose} rows", numbered, models[recipe.senior_role], settings))
        sampler.report(f"{purpose} rows dropped for being over MAX_PROMPT", len(rows) - len(kept[-1]))
        sampler.report(f"{purpose} rows", len(kept[-1]))
        if len(kept[-1]) < least:
            raise TandemError(
                f"{recipe.name} is left with {len(kept[-1])} {purpose} rows, and needs {least}. The figures above say "
                "where the others went. What was sampled is kept."
            )
    sampler.report("test problems", len(test))
    return BuiltRows(kept[0], kept[1], list(test), sampler.figures)
