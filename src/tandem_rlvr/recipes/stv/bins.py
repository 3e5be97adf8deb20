"""The first stages of STV's data, which ViL shares: the problems that are hard for a model, and its attempts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from tandem_rlvr import BENCHMARK_COLUMN, DataSampler, Problem, Sample, TandemError, near_duplicates

HARDEST, HARD, UNBINNED = "hardest", "hard", "all"


class AttemptOptions(BaseModel):
    test_per_bin: int = Field(150, ge=0, description="the held-out problems of a bin that are the test, at most")
    attempts: int = Field(8, ge=1, description="the generator's attempts at each problem that is kept")
    attempt_tokens: int | None = Field(None, ge=1, description="tokens in an attempt; null for MAX_RESPONSE")


class BinOptions(AttemptOptions):
    bin_samples: int = Field(
        32, ge=0, description="the samples that measure a problem's pass rate; 0 keeps every problem"
    )
    hard_below: float = Field(0.2, gt=0, le=1, description="the pass rate from which a problem is left out")
    bin_column: str | None = Field(None, description="for problems that come binned: the column that names their bin")


async def sampled(
    stage: str, by: str, problems: Sequence[Problem], n: int, sampler: DataSampler
) -> Iterator[tuple[Problem, list[Sample]]]:
    """Return each problem with `n` solutions of it by that role, at temperature 1."""
    tokens = sampler.settings.recipe["attempt_tokens"] or sampler.settings.data.max_response_length
    return zip(problems, await sampler.sample(stage, by, problems, n, 1.0, tokens), strict=True)


async def hard_ones(
    by: str, problems: Sequence[Problem], held_out: Sequence[Problem], sampler: DataSampler
) -> tuple[list[Problem], list[Problem], list[Problem]]:
    """Return the hard problems for training, validation and the test. Each has its bin, and a right sample if any."""
    options, unseen = sampler.settings.recipe, without_twins(held_out, problems, sampler)
    if column := options["bin_column"]:
        return _as_binned(problems, column), *validation_and_test(_as_binned(unseen, column), options["test_per_bin"])
    train: list[Problem] = []
    others: list[Problem] = []
    found = await sampled("bins", by, [*problems, *unseen], options["bin_samples"], sampler)
    for position, (problem, samples) in enumerate(found):
        right = [sample.text for sample in samples if sample.correct]
        rate = len(right) / len(samples) if samples else None
        if not options["bin_samples"] or (rate is not None and rate < options["hard_below"]):
            name = UNBINNED if rate is None else HARD if rate else HARDEST
            columns = {
                **problem.columns,
                BENCHMARK_COLUMN: name,
                "pass_rate": rate,
                "right_sample": next(iter(right), None),
            }
            (train if position < len(problems) else others).append(replace(problem, columns=columns))
    for kind, kept, asked in (("training", train, problems), ("held-out", others, unseen)):
        for name, some in by_bin(kept).items():
            sampler.report(f"{kind} problems in the bin {name}", len(some))
        if not kept:
            raise TandemError(
                f"None of {len(asked)} {kind} problems has a pass rate below recipe.hard_below. "
                f"Raise that from {options['hard_below']}, take harder problems, or set recipe.bin_samples=0."
            )
    return train, *validation_and_test(others, options["test_per_bin"])


def _as_binned(problems: Sequence[Problem], column: str) -> list[Problem]:
    """Put each problem into the bin that its file names. verl's `data_source` counts as a column."""
    binned = []
    for problem in problems:
        cell = problem.source if column == "data_source" else problem.columns.get(column)
        if not (name := "" if cell is None else str(cell).strip()):
            raise TandemError(
                f"recipe.bin_column is {column!r}, but {problem.source}, {problem.place}, names no bin there. Its "
                f"other columns are {list(problem.columns)}."
            )
        columns = {**problem.columns, BENCHMARK_COLUMN: name, "pass_rate": None, "right_sample": None}
        binned.append(replace(problem, columns=columns))
    return binned


def without_twins(held_out: Sequence[Problem], problems: Sequence[Problem], sampler: DataSampler) -> list[Problem]:
    seen = near_duplicates(held_out, problems)
    sampler.report("held-out problems dropped as near-duplicates of training problems", len(seen))
    if len(seen) == len(held_out):
        raise TandemError("Every held-out problem is a near-duplicate of a training problem. Name other VAL_FILES.")
    return [problem for position, problem in enumerate(held_out) if position not in seen]


def by_bin(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    bins: dict[str, list[Problem]] = {HARDEST: [], HARD: []}
    for problem in problems:
        bins.setdefault(problem.columns[BENCHMARK_COLUMN], []).append(problem)
    return {name: some for name, some in bins.items() if some}


def validation_and_test(problems: Sequence[Problem], most: int) -> tuple[list[Problem], list[Problem]]:
    """Split the problems into validation and test. The test set takes at most half of each bin."""
    cuts = [(some, min(most, len(some) // 2)) for some in by_bin(problems).values()]
    return [each for some, cut in cuts for each in some[cut:]], [each for some, cut in cuts for each in some[:cut]]


def row_columns(problem: Problem, **more: Any) -> dict[str, Any]:
    """Return the columns of a row that is made of this problem."""
    kept = {name: cell for name, cell in problem.columns.items() if name != "right_sample"}
    return kept | {"problem_id": problem.id} | more
