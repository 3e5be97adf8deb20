"""The built-in task: sums of three numbers, worked in paragraphs. A 135M model gets about half of them right."""

from itertools import product
from typing import Literal

from tandem_rlvr.method.seeds import derive_seed
from tandem_rlvr.models import Messages
from tandem_rlvr.problems.problem import Problem

NAME = "arithmetic"
MAX_TOKENS = 96
LARGEST_TERM = 30
EXAMPLES = ((13, 28, 4), (7, 32, 19))
SPLITS = {"heldout": slice(0, 128), "validation": slice(200, 248), "train": slice(248, 4248)}


def problems(split: Literal["train", "validation", "heldout"]) -> list[Problem]:
    """The same for every seed. No two splits hold the same three numbers, in any order."""
    orders = sorted(product(range(1, LARGEST_TERM + 1), repeat=3), key=lambda terms: derive_seed(NAME, *terms))
    distinct = {tuple(sorted(terms)): terms for terms in orders}
    sums = [terms for key, terms in distinct.items() if all(key != tuple(sorted(example)) for example in EXAMPLES)]
    worked = [message for example in EXAMPLES for message in _question(example) + _solution(*example)]
    return [
        Problem(NAME, index, worked + _question(terms), str(sum(terms)), f"problem {index}")
        for index, terms in list(enumerate(sums))[SPLITS[split]]
    ]


def _question(terms: tuple[int, ...]) -> Messages:
    return [{"role": "user", "content": f"What is {' + '.join(map(str, terms))}?"}]


def _solution(a: int, b: int, c: int) -> Messages:
    total = a + b + c
    steps = f"First, {a} + {b} = {a + b}.\n\nNext, {a + b} + {c} = {total}.\n\nThe answer is \\boxed{{{total}}}."
    return [{"role": "assistant", "content": steps}]
