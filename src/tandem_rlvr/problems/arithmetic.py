"""The built-in task: two operations, worked one a paragraph, after two worked examples.

The first paragraph is the senior's, so it holds what there is to learn: which operation comes first.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal

from tandem_rlvr.errors import TandemError
from tandem_rlvr.method.seeds import derive_seed
from tandem_rlvr.models import Messages
from tandem_rlvr.problems.problem import Problem

NAME = "arithmetic"
MAX_TOKENS = 96
PROMPT_TOKENS, ANSWER_TOKENS = 166, 48  # about the longest, under the cpu profile's model
EDITION = 2
UNSTATED_EDITION = 1  # of a run or a result that names none
SPLITS = {"heldout": slice(0, 128), "validation": slice(200, 248), "train": slice(248, 4248)}
Terms = tuple[int, ...]


@dataclass(frozen=True)
class Worked:
    expression: str
    first_step: str
    second_step: str
    answer: int
    numbers: Terms  # sorted

    def question(self) -> Messages:
        return [{"role": "user", "content": f"What is {self.expression}?"}]

    def solution(self) -> Messages:
        steps = f"First, {self.first_step}.\n\nNext, {self.second_step}.\n\nThe answer is \\boxed{{{self.answer}}}."
        return [{"role": "assistant", "content": steps}]


def _sum(a: int, b: int, c: int) -> Worked:
    total = a + b + c
    steps = f"{a} + {b} = {a + b}", f"{a + b} + {c} = {total}"
    return Worked(f"{a} + {b} + {c}", *steps, total, tuple(sorted((a, b, c))))


def _product_and_sum(a: int, b: int, c: int, product_leads: int) -> Worked:
    expression, total = f"{b} * {c} + {a}" if product_leads else f"{a} + {b} * {c}", a + b * c
    return Worked(expression, f"{b} * {c} = {b * c}", f"{b * c} + {a} = {total}", total, tuple(sorted((a, b, c))))


@dataclass(frozen=True)
class Edition:
    work: Callable[..., Worked]
    ranges: tuple[Iterable[int], ...]
    examples: tuple[Terms, ...]


# Stored runs and results depend on these, so an edition never changes.
EDITIONS = {
    1: Edition(_sum, (range(1, 31),) * 3, ((13, 28, 4), (7, 32, 19))),
    2: Edition(_product_and_sum, (range(1, 31), range(2, 10), range(2, 10), (0, 1)), ((5, 4, 8, 1), (17, 6, 3, 0))),
}


def problems(split: Literal["train", "validation", "heldout"], edition: int = EDITION) -> list[Problem]:
    """The same for every seed. No two problems hold the same three numbers, in any order."""
    if edition not in EDITIONS:
        raise TandemError(f"{NAME} has no edition {edition}. There are {', '.join(map(str, EDITIONS))}.")
    task = EDITIONS[edition]
    examples = [task.work(*terms) for terms in task.examples]
    shuffled = (task.work(*terms) for terms in sorted(product(*task.ranges), key=lambda t: derive_seed(NAME, *t)))
    distinct = {worked.numbers: worked for worked in shuffled}
    for example in examples:
        distinct.pop(example.numbers, None)
    shown = [message for example in examples for message in example.question() + example.solution()]
    return [
        Problem(NAME, index, shown + worked.question(), str(worked.answer), f"problem {index}")
        for index, worked in list(enumerate(distinct.values()))[SPLITS[split]]
    ]
