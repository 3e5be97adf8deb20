"""Finding problems that are nearly the same: their word 5-grams overlap, by Jaccard similarity."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tandem_rlvr.core.problem import Problem

NEAR_DUPLICATE_SIMILARITY = 0.6
SHINGLE_WORDS = 5
Shingles = set[tuple[str, ...]]


def twins(problems: Sequence[Problem], others: Sequence[Problem]) -> Iterator[tuple[int, Problem, float]]:
    """Yield each near-duplicate pair as a problem's position, its twin among the others, and their similarity."""
    theirs = [shingles(problem) for problem in others]
    holders = defaultdict(list)
    for number, some in enumerate(theirs):
        for shingle in some:
            holders[shingle].append(number)
    for position, problem in enumerate(problems if others else ()):
        ours = shingles(problem)
        for number, shared in Counter(n for shingle in ours for n in holders.get(shingle, ())).items():
            if (similarity := shared / (len(ours) + len(theirs[number]) - shared)) >= NEAR_DUPLICATE_SIMILARITY:
                yield position, others[number], similarity


def are_near(ours: Shingles, theirs: Shingles) -> bool:
    shared = len(ours & theirs)
    return shared >= NEAR_DUPLICATE_SIMILARITY * (len(ours) + len(theirs) - shared)


def shingles(problem: Problem) -> Shingles:
    words = re.findall(r"[^\W_]+", problem.question.casefold())
    return set(zip(*(words[offset:] for offset in range(SHINGLE_WORDS)), strict=False)) or {tuple(words)}


def near_duplicates(problems: Sequence[Problem], others: Sequence[Problem]) -> set[int]:
    """Return the positions of the problems whose wording is nearly that of one of the others."""
    return {position for position, _, _ in twins(problems, others)}
