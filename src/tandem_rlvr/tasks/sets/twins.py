"""Finding problems that are nearly the same: their word 5-grams overlap, by Jaccard similarity."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tandem_rlvr.core.problem import Problem

NEAR_DUPLICATE_SIMILARITY = 0.6
SHINGLE_WORDS = 5


def twins(problems: Sequence[Problem], others: Sequence[Problem]) -> Iterator[tuple[int, Problem, float]]:
    """A problem's position, its twin among the others, and their similarity."""
    theirs = [_shingles(problem) for problem in others]
    holders = defaultdict(list)
    for number, shingles in enumerate(theirs):
        for shingle in shingles:
            holders[shingle].append(number)
    for position, problem in enumerate(problems if others else ()):
        ours = _shingles(problem)
        for number, shared in Counter(n for shingle in ours for n in holders.get(shingle, ())).items():
            if (similarity := shared / (len(ours) + len(theirs[number]) - shared)) >= NEAR_DUPLICATE_SIMILARITY:
                yield position, others[number], similarity


def _shingles(problem: Problem) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", problem.question.casefold())
    return set(zip(*(words[offset:] for offset in range(SHINGLE_WORDS)), strict=False)) or {tuple(words)}
