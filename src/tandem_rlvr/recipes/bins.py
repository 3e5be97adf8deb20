"""The first stages of STV's data, which ViL shares: the problems that are hard for a model, and its attempts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tandem_rlvr import Problem, Settings, TandemError, Workshop
from tandem_rlvr.core.workshop import BIN, Sample
from tandem_rlvr.tasks.sets.twins import twins

defaults = {
    "recipe.bin_samples": 32,  # 0 keeps every problem
    "recipe.hard_below": 0.2,  # the pass rate from which a problem is left out
    "recipe.test_per_bin": 150,
    "recipe.attempts": 8,
    "recipe.attempt_tokens": None,  # by default MAX_RESPONSE
}
HARDEST, HARD, UNBINNED = "hardest", "hard", "all"


async def sampled(
    stage: str, by: str, problems: Sequence[Problem], n: int, workshop: Workshop
) -> Iterator[tuple[Problem, list[Sample]]]:
    """Each problem, with solutions of it at temperature 1."""
    tokens = workshop.settings.recipe["attempt_tokens"] or workshop.settings.data.max_response_length
    return zip(problems, await workshop.sample(stage, by, problems, n, 1.0, tokens), strict=True)


async def hard_ones(
    by: str, problems: Sequence[Problem], held_out: Sequence[Problem], workshop: Workshop
) -> tuple[list[Problem], list[Problem], list[Problem]]:
    """For training, validation and the test, each with its bin. One that has no solution gets a right sample."""
    options, unseen = workshop.settings.recipe, without_twins(held_out, problems, workshop)
    train: list[Problem] = []
    others: list[Problem] = []
    found = await sampled("bins", by, [*problems, *unseen], options["bin_samples"], workshop)
    for position, (problem, samples) in enumerate(found):
        right = [sample.text for sample in samples if sample.correct]
        rate = len(right) / len(samples) if samples else None
        if not options["bin_samples"] or (rate is not None and rate < options["hard_below"]):
            name = UNBINNED if rate is None else HARD if rate else HARDEST
            columns = {**problem.columns, BIN: name, "pass_rate": rate, "right_sample": next(iter(right), None)}
            (train if position < len(problems) else others).append(replace(problem, columns=columns))
    for kind, kept, asked in (("training", train, problems), ("held-out", others, unseen)):
        for name, some in by_bin(kept).items():
            workshop.report(f"{kind} problems in the bin {name}", len(some))
        if not kept:
            raise TandemError(
                f"None of {len(asked)} {kind} problems has a pass rate below recipe.hard_below. "
                f"Raise that from {options['hard_below']}, take harder problems, or set recipe.bin_samples=0."
            )
    return train, *validation_and_test(others, options["test_per_bin"])


def without_twins(held_out: Sequence[Problem], problems: Sequence[Problem], workshop: Workshop) -> list[Problem]:
    seen = {position for position, _, _ in twins(held_out, problems)}
    workshop.report("held-out problems dropped as near-duplicates of training problems", len(seen))
    if len(seen) == len(held_out):
        raise TandemError("Every held-out problem is a near-duplicate of a training problem. Name other VAL_FILES.")
    return [problem for position, problem in enumerate(held_out) if position not in seen]


def by_bin(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    bins = {name: [each for each in problems if each.columns[BIN] == name] for name in (HARDEST, HARD, UNBINNED)}
    return {name: some for name, some in bins.items() if some}


def validation_and_test(problems: Sequence[Problem], most: int) -> tuple[list[Problem], list[Problem]]:
    """The test takes half of each bin at most, so that the best step is not chosen on it."""
    cuts = [(some, min(most, len(some) // 2)) for some in by_bin(problems).values()]
    return [each for some, cut in cuts for each in some[cut:]], [each for some, cut in cuts for each in some[:cut]]


def row_columns(problem: Problem, **more: Any) -> dict[str, Any]:
    """Those of a row that is made of this problem."""
    kept = {name: cell for name, cell in problem.columns.items() if name != "right_sample"}
    return kept | {"problem_id": problem.id} | more


def check(settings: Settings, **least: int) -> None:
    """`least` has the recipe's own whole numbers, each with its lowest value."""
    options: Mapping[str, Any] = settings.recipe | {"attempt_tokens": settings.recipe["attempt_tokens"] or 1}
    for name, lowest in ({"bin_samples": 0, "test_per_bin": 0, "attempts": 1, "attempt_tokens": 1} | least).items():
        if name in options and (type(options[name]) is not int or options[name] < lowest):
            raise TandemError(f"recipe.{name}={options[name]} must be a whole number, {lowest} or more.")
    if type(rate := options.get("hard_below", 1)) not in (int, float) or not 0 < rate <= 1:
        raise TandemError(f"recipe.hard_below={rate} must be above 0, and 1 at most.")
    if settings.rollout.n < 2:
        raise TandemError(f"ROLLOUT_N={settings.rollout.n} leaves no group to compare within. Use 2 or more.")
