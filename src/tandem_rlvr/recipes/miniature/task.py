"""Chains of four additions and subtractions, and a teacher with a habit: a step that crosses ten often falls one short.

The problem    start 7 +4 +2 +5 -3
A solution     7 +4 = 10 | 10 +2 = 12 | ...          its first step shows the habit
A check        7 +4 = 10 no  10 +2 = 12 ok ...
"""

import random
import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, pairwise, permutations
from typing import Any, NamedTuple

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.tasks.math import task as math

NAME, STEPS, BREAK = "chains", 4, "\n\n"
VALUES, CHANGES = range(20), [change for change in range(-5, 6) if change]
SPLITS = {"heldout": slice(0, 256), "validation": slice(256, 384), "train": slice(384, 4480)}
HABIT_RATE = 0.62  # of steps that cross ten; above a half, so that the majority is wrong
SLIP_RATE = 0.08  # of the other steps
PASSES_FALSE, FAILS_TRUE = 0.3, 0.05  # of the steps that are checked
MEND_RATE = 0.85  # of a step that the feedback names
Chain = tuple[int, ...]  # the first value, then the changes


class Step(NamedTuple):
    before: int
    change: int
    after: int

    @property
    def is_true(self) -> bool:
        return self.before + self.change == self.after

    def __str__(self) -> str:
        return f" {self.before} {self.change:+} = {self.after}"


def crosses_ten(before: int, after: int) -> bool:
    return (before < 10) != (after < 10)


@cache
def _chains() -> list[Chain]:
    """Return all chains that cross ten at most once. With two crossings, the habit's answers would split the vote."""
    every = ((first, *changes) for first in VALUES for changes in permutations(CHANGES, STEPS))
    kept = [
        chain
        for chain in every
        if all(value in VALUES[1:] for value in accumulate(chain))
        and sum(crosses_ten(*pair) for pair in pairwise(accumulate(chain))) <= 1
    ]
    return sorted(kept, key=lambda chain: derive_seed(NAME, *chain))


def chains(split: str) -> list[Chain]:
    return _chains()[SPLITS[split]]


def taught_chains() -> list[Chain]:
    return _chains()[SPLITS["train"].start :]


def problem(chain: Chain, index: int = 0) -> Problem:
    statement = f"start {chain[0]}" + "".join(f" {change:+}" for change in chain[1:])
    return math.problem(NAME, index, [{"role": "user", "content": statement}], str(sum(chain)))


def problems(split: str) -> list[Problem]:
    return [problem(chain, index) for index, chain in enumerate(chains(split))]


def worked(chain: Chain, draws: random.Random, named: frozenset[int] = frozenset()) -> list[Step]:
    """Work the chain as the flawed teacher does.

    `named` holds the changes of the steps that feedback has pointed at.
    """
    steps, value = [], chain[0]
    for change in chain[1:]:
        after, is_mended = value + change, change in named and draws.random() < MEND_RATE
        if crosses_ten(value, after):
            after -= not is_mended and draws.random() < HABIT_RATE
        elif not is_mended and draws.random() < SLIP_RATE:
            after += draws.choice((-3, -2, 2, 3))
        steps.append(Step(value, change, value := min(max(after, VALUES[0]), VALUES[-1])))
    return steps


def worked_rightly(chain: Chain) -> list[Step]:
    return [Step(before, after - before, after) for before, after in pairwise(accumulate(chain))]


def solution(steps: list[Step]) -> str:
    return BREAK.join([*map(str, steps), rf" \boxed{{{steps[-1].after}}}"])


def labelled_solutions() -> Iterator[dict[str, Any]]:
    """Yield two solutions of each held-out problem, with their first false step labelled, in ProcessBench's format."""
    draws = random.Random(0)
    for chain in 2 * chains("heldout"):
        steps = worked(chain, draws)
        yield {
            "problem": problem(chain).question,
            "steps": list(map(str, steps)),
            "stated_answer": steps[-1].after,
            "final_answer_correct": steps[-1].after == sum(chain),
            "label": next((place for place, step in enumerate(steps) if not step.is_true), -1),
        }


def steps_in(text: str) -> list[Step]:
    return [Step(*map(int, numbers)) for numbers in re.findall(r"(\d+) ([-+]\d) = (\d+)", text)]


def checked(steps: list[Step], draws: random.Random) -> tuple[str, list[Step]]:
    """Check the steps as the flawed teacher does. Return the check's text, and the steps that it marks as false."""
    failed = [step for step in steps if draws.random() < (FAILS_TRUE if step.is_true else 1 - PASSES_FALSE)]
    return marked(steps, failed), failed


def marked(steps: list[Step], failed: list[Step]) -> str:
    return "".join(f"{step} {'no' if step in failed else 'ok'}" for step in steps)


def words() -> list[str]:
    changes, boxes = (f"{change:+}" for change in CHANGES), (rf"\boxed{{{value}}}" for value in VALUES)
    return [f" {word}" for word in (*map(str, VALUES), *changes, *boxes, "=", "ok", "no")] + ["start", "not", BREAK]
