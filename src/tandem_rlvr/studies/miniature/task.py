"""Chains of three additions and subtractions, and two notations for working them.

The problem    7 +4 -2 +5
A plain step   7 +4 = 11
In shorthand   +4 l          the result as a letter, from a for 0 to t for 19
"""

import random
from itertools import accumulate, permutations
from string import ascii_lowercase
from typing import Literal

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.tasks.math import task as math

NAME = "chains"
VALUES = range(20)
CHANGES = [change for change in range(-5, 6) if change]
LETTERS = ascii_lowercase[: len(VALUES)]
STEPS = 3
BREAK = "\n\n"
MAX_TOKENS = 24
SLIP_RATE = 0.35  # of demonstrated steps, in either notation, that leave the value unchanged: the room to improve
Split = Literal["train", "validation", "heldout"]
SPLITS: dict[Split, slice] = {"heldout": slice(0, 256), "validation": slice(256, 512), "train": slice(512, None)}
Chain = tuple[int, ...]  # the first value, then the changes


def chains(split: Split) -> list[Chain]:
    """The same for every seed."""
    every = ((first, *changes) for first in VALUES for changes in permutations(CHANGES, STEPS))
    in_range = [chain for chain in every if all(value in VALUES for value in accumulate(chain))]
    return sorted(in_range, key=lambda chain: derive_seed(NAME, *chain))[SPLITS[split]]


def statement(chain: Chain) -> str:
    return " ".join([str(chain[0]), *(f"{change:+}" for change in chain[1:])])


def problems(split: Split) -> list[Problem]:
    return [
        math.problem(NAME, index, [{"role": "user", "content": statement(chain)}], str(sum(chain)))
        for index, chain in enumerate(chains(split))
    ]


def demonstration(chain: Chain, shorthand_rate: float, draws: random.Random) -> str:
    """Every word begins with a space, which is where the word schedule draws its authors."""
    value, paragraphs = chain[0], []
    for change in chain[1:]:
        slips = draws.random() < SLIP_RATE or value + change not in VALUES
        result = value if slips else value + change
        in_shorthand = draws.random() < shorthand_rate
        paragraphs.append(f" {change:+} {LETTERS[result]}" if in_shorthand else f" {value} {change:+} = {result}")
        value = result
    return BREAK.join([*paragraphs, rf" \boxed{{{value}}}"])


def words() -> list[str]:
    changes, boxes = (f"{change:+}" for change in CHANGES), (rf"\boxed{{{value}}}" for value in VALUES)
    return [f" {word}" for word in (*map(str, VALUES), *changes, *LETTERS, *boxes, "=", "?")] + [BREAK]


def shorthand_share(text: str) -> float:
    """Of the problem's steps, how many the text works in shorthand."""
    return sum(bool(set(step.split()) & set(LETTERS)) for step in text.split(BREAK)[:STEPS]) / STEPS
