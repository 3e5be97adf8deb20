"""The built-in task: arithmetic with two operations, worked one to a paragraph, after two worked examples.

The senior writes the first paragraph, so that paragraph holds what there is to learn: which operation comes first.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.tasks.math import task as math

NAME = "arithmetic"
MAX_TOKENS = 96
ANSWER_TOKENS = 48  # about the longest, under the cpu profile's model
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
class ProblemSet:
    work: Callable[..., Worked]
    ranges: tuple[Iterable[int], ...]
    examples: tuple[Terms, ...]


# Stored runs and results depend on these problems, so a set never changes under its name.
SETS = {
    NAME: ProblemSet(
        _product_and_sum, (range(1, 31), range(2, 10), range(2, 10), (0, 1)), ((5, 4, 8, 1), (17, 6, 3, 0))
    ),
    "arithmetic_1": ProblemSet(_sum, (range(1, 31),) * 3, ((13, 28, 4), (7, 32, 19))),
}


def problems(split: Literal["train", "validation", "heldout"], name: str = NAME) -> list[Problem]:
    """Return a split's problems, which are the same for every seed. No two hold the same three numbers."""
    task = SETS[name]
    examples = [task.work(*terms) for terms in task.examples]
    shuffled = (task.work(*terms) for terms in sorted(product(*task.ranges), key=lambda t: derive_seed(NAME, *t)))
    distinct = {worked.numbers: worked for worked in shuffled}
    for example in examples:
        distinct.pop(example.numbers, None)
    shown = [message for example in examples for message in example.question() + example.solution()]
    return [
        math.problem(NAME, index, shown + worked.question(), str(worked.answer), place=f"problem {index}")
        for index, worked in list(enumerate(distinct.values()))[SPLITS[split]]
    ]
