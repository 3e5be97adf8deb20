"""Answers that are parts of the number line: intervals, inequalities, and unions and intersections of them."""

import operator
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import sympy

from tandem_rlvr.tasks.math.grading import symbolic
from tandem_rlvr.tasks.math.grading.lists import items
from tandem_rlvr.tasks.math.grading.normalize import without_spaces
from tandem_rlvr.tasks.math.grading.quantities import value_of
from tandem_rlvr.tasks.math.grading.structure import (
    INEQUALITY,
    SET,
    Same,
    bracketed,
    in_any_order,
    inside,
    name_of,
    split,
)

SIGN = re.compile(rf"{INEQUALITY.pattern}|\\(?:cup|cap|setminus|emptyset|in)(?![a-zA-Z])")
RELATION = rf"{INEQUALITY.pattern}|="
BUILDER = re.compile(r"\\\{\s*([a-zA-Z])\s*(?:\\in(?![a-z])([^|:]*?))?(?:\||:|\\mid)(.*)\\\}")
DISTANCE = re.compile(r"\|([^|]+)\| ?([<>]|\\[lg]e(?![a-z]))(.+)")
TESTS = {"<": operator.lt, r"\le": operator.le, "=": operator.eq, r"\ne": operator.ne}
TURNED = {">": "<", r"\ge": r"\le"}
UNNAMED = "@"  # the variable of an interval or a set
Condition = tuple[str, str, str]
Cases = list[list[Condition]]  # any of which may hold, each with all its conditions


@dataclass(frozen=True)
class Region:
    cases: Cases
    domain: str = ""  # unless it is the real numbers

    def sides(self) -> list[str]:
        return [side for case in self.cases for left, _, right in case for side in (left, right)]

    def variables(self) -> set[str]:
        return {side for side in self.sides() if side == UNNAMED or value_of(side) is None}


def as_regions(answer: str, gold: str, same: Same) -> bool | None:
    if not SIGN.search(answer + " " + gold):
        return None
    given, wanted = region(answer), region(gold, loosely=True)
    if given is None or wanted is None:
        return None
    if given.domain != wanted.domain:
        return False
    variables = given.variables() | wanted.variables()
    names = {name_of(side) for side in variables - {UNNAMED}}
    if len(names) <= 1 and None not in names:
        points = _test_points(given, wanted)
        if all(_holds(given.cases, point) == _holds(wanted.cases, point) for point in points):
            return True
        given = region(answer, loosely=r"\land" in gold) or given  # it may be as loose as the gold is
    return _same_conditions(given, wanted, same)


def region(text: str, loosely: bool = False) -> Region | None:
    """Return the region that the text describes, or None.

    With `loosely`, an "and" between conditions that exclude each other is read as "or", as a comma always is.
    """
    if builder := BUILDER.fullmatch(text):
        within = [rf"{builder[1]}\in {builder[2]}"] if builder[2] else []
        found = region(r"\land ".join([builder[3].strip(), *within]) if r"\lor" not in text else builder[3].strip())
        if found and within and r"\lor" in text:
            found = _common([found, region(within[0])])
        return found and _renamed(found, builder[1], UNNAMED)
    if len(parts := split(text, r"\\(?:lor|cup)(?![a-z])")) > 1:
        return _union([region(part, loosely) for part in parts])
    if len(parts := split(text, r",|\\(?:land|cap)(?![a-z])")) > 1:
        regions = [region(part, loosely) for part in parts]
        common = _common(regions)
        is_loose = r"\cap" not in text and (loosely or r"\land" not in text)
        return _union(regions) if common and is_loose and _is_empty(common) else common
    return _simple_region(text)


def _simple_region(text: str) -> Region | None:
    if text == r"\emptyset":
        return Region([])
    if re.fullmatch(r"\\mathbb ?\{?[ZNQ]\}?(?:[_^].*)?", text):
        return Region([[]], re.sub("[{} ]", "", text))
    if len(parts := split(text, r"\\in(?![a-z])")) == 2 and name_of(parts[0]):
        found = region(parts[1])
        return found and _renamed(found, UNNAMED, parts[0])
    if len(parts := split(text, r"\\setminus|-(?= ?\\\{)")) == 2 and inside(parts[1], SET):
        return _common([region(parts[0]), Region([[(UNNAMED, r"\ne", item) for item in items(parts[1])]])])
    if (distance := DISTANCE.fullmatch(text)) and (found := _by_distance(*distance.groups())):
        return found
    if len(parts := split(text, RELATION, keep=True)) > 1:
        if parts[1:-1] == ["="] and name_of(parts[0]) and (found := region(parts[2])):
            return _renamed(found, UNNAMED, parts[0])
        conditions = []
        for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            for value in items(right) if sign == r"\ne" else [right]:
                conditions.append((value, TURNED[sign], left) if sign in TURNED else (left, sign, value))
        has_variable = any(value_of(side) is None for side in parts[::2])
        return Region([conditions]) if all(parts) and has_variable else None
    if interval := bracketed(text):
        return _interval(*interval)
    points = items(text)
    if not text or any(bracketed(point) or SIGN.search(point) for point in points):
        return None
    return Region([[(UNNAMED, "=", point)] for point in points])


def _by_distance(inner: str, sign: str, bound: str) -> Region | None:
    """Return the region of `|kx + b| < c`, or of the same inequality with another sign."""
    line, limit = symbolic.linear_root(inner), value_of(bound.strip())
    if line is None or limit is None:
        return None
    name, centre, slope = line
    low, high = (rf"\frac{{{sympy.latex(centre * slope)}{side}({bound})}}{{{sympy.latex(slope)}}}" for side in "-+")
    if sign in TURNED:
        return Region([[(name, TURNED[sign], low)], [(high, TURNED[sign], name)]])
    return Region([[(low, sign, name), (name, sign, high)]])


def _interval(brackets: str, ends: list[str]) -> Region | None:
    values = [value_of(end) for end in ends]
    if len(ends) != 2 or (None not in values and values[0] >= values[1]):
        return None
    lower, upper = (r"\le" if bracket in "[]" else "<" for bracket in brackets)
    return Region([[(ends[0], lower, UNNAMED), (UNNAMED, upper, ends[1])]])


def _renamed(found: Region, old: str, new: str) -> Region:
    cases = [[(new if a == old else a, sign, new if b == old else b) for a, sign, b in case] for case in found.cases]
    return replace(found, cases=cases)


def _union(regions: list[Region | None]) -> Region | None:
    known = [found for found in regions if found]
    if len(known) < len(regions) or len({found.domain for found in known}) > 1:
        return None
    return Region([case for found in known for case in found.cases], known[0].domain)


def _common(regions: list[Region | None]) -> Region | None:
    common = Region([[]])
    for found in regions:
        if found is None:
            return None
        common = Region([one + other for one in common.cases for other in found.cases], common.domain + found.domain)
    return common


def _is_empty(found: Region) -> bool:
    names = {name_of(side) for side in found.variables() - {UNNAMED}}
    on_one_line = len(names) <= 1 and None not in names
    return on_one_line and not any(_holds(found.cases, point) for point in _test_points(found))


def _test_points(*regions: Region) -> list[Any]:
    """Return every end of the regions, and a point between each two ends.

    Regions that agree on these points are equal.
    """
    values = {value_of(side) for found in regions for side in set(found.sides()) - found.variables()}
    ends = sorted(value for value in values if value.is_finite) or [0]
    beyond = 1 + 2 * max(map(abs, ends))
    return [-beyond, *ends, *((low + high) / 2 for low, high in pairwise(ends)), beyond]


def _holds(cases: Cases, point: Any) -> bool:
    def at_point(side: str) -> Any:
        value = None if side == UNNAMED else value_of(side)
        return point if value is None else value

    return any(all(TESTS[sign](at_point(a), at_point(b)) for a, sign, b in case) for case in cases)


def _same_conditions(given: Region, wanted: Region, same: Same) -> bool:
    """Compare two regions condition by condition.

    This is for those with several letters, which no number line can show.
    """

    def same_condition(one: Condition, other: Condition) -> bool:
        if one[1] != other[1] or UNNAMED in one + other:
            return one[1] == other[1] and same(one[0], other[0]) and same(one[2], other[2])
        return symbolic.same_relation((one[0], one[2]), (other[0], other[2]), directed=one[1] in ("<", r"\le"))

    def bounded(found: Region, variable: str) -> Cases:
        cases = _renamed(found, UNNAMED, variable).cases
        return [[c for c in case if without_spaces(c[0]) != r"-\infty" and c[2] != r"\infty"] for case in cases]

    # An interval's variable is whichever letter only the other side has.
    spare = [side for side in sorted(given.variables() ^ wanted.variables()) if name_of(side)]
    return any(
        in_any_order(bounded(given, name), bounded(wanted, name), lambda a, b: in_any_order(a, b, same_condition))
        for name in spare or [UNNAMED]
    )
