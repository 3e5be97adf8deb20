"""Finding true copies of a problem, as against problems that only share its template."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Problem
from tandem_rlvr.data.sets.audit import same_answer
from tandem_rlvr.data.sets.twins import Shingles, are_near, shingles
from tandem_rlvr.tasks.math.grading.numbers import exact_value

DRAWING = re.compile(r"\[asy\].*?\[/asy\]", re.DOTALL)
LONGEST_NUMBER = 100  # characters


def copies(problems: Sequence[Problem], others: Sequence[Problem]) -> dict[int, Problem]:
    """Return, by its position, each problem that is a copy of one of the others, with that other.

    A copy has the same text, white space aside. Or it is a near-duplicate with the same answer and no number changed.
    """
    if not others:
        return {}
    by_text = {other.key: other for other in others}
    found = {
        position: other
        for position, problem in enumerate(problems)
        if (other := by_text.get(problem.key)) and _asks_the_same(problem, other)
    }
    theirs = _by_likely_answer(others)
    for label, positions in _by_likely_answer(problems).items():
        candidates = [(others[p], _numbers_in(others[p]), shingles(others[p])) for p in theirs.get(label, ())]
        for position in (position for position in positions if candidates and position not in found):
            if twin := _twin_among(problems[position], candidates):
                found[position] = twin
    return dict(sorted(found.items()))


def _twin_among(problem: Problem, candidates: list[tuple[Problem, set[str], Shingles]]) -> Problem | None:
    """Return the first candidate that the problem is a near-copy of.

    One text may spell a number out, or begin with the problem's number, so it may have fewer numbers than the other.
    """
    numbers, ours = _numbers_in(problem), shingles(problem)
    unchanged = ((other, theirs) for other, known, theirs in candidates if numbers <= known or known <= numbers)
    return next((other for other, theirs in unchanged if are_near(ours, theirs) and same_answer(problem, other)), None)


def _asks_the_same(problem: Problem, other: Problem) -> bool:
    """Two chats may end on the same words, such as "And now?", after different earlier turns."""
    earlier, theirs = ([turn for turn in each.messages[:-1] if turn["role"] != "system"] for each in (problem, other))
    return not earlier or not theirs or earlier == theirs or problem.answer == other.answer


def _by_likely_answer(problems: Sequence[Problem]) -> dict[object, list[int]]:
    """Group the positions by an answer's digits and by its value, so that a template is not compared with itself."""
    groups: dict[object, list[int]] = defaultdict(list)
    for position, problem in enumerate(problems):
        if problem.task != "math":
            # Without a gold, or with a part that an environment hides, a near-duplicate may well ask something else.
            if problem.answer is not None and problem.task != ENVIRONMENT_TASK:
                groups[repr(problem.answer)].append(position)
        elif plain := re.sub(r"[\s$]|\\(?:left|right|text)|(?<=\\)[dt](?=frac)", "", problem.answer):
            groups["".join(sorted(re.findall(r"[1-9]", plain))) or re.sub(r"\W", "", plain.casefold())].append(position)
            if len(plain) <= LONGEST_NUMBER and (value := exact_value(plain)) is not None:
                groups[value].append(position)
    return groups


def _numbers_in(problem: Problem) -> set[str]:
    return set(re.findall(r"\d+", DRAWING.sub("", problem.question)))
