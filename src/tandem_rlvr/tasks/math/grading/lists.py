"""Answers that are several values: lists, sets, and values given by name."""

import re

from tandem_rlvr.tasks.math.grading import numbers
from tandem_rlvr.tasks.math.grading.normalize import SEPARATOR, without_text_commands
from tandem_rlvr.tasks.math.grading.quantities import value_of
from tandem_rlvr.tasks.math.grading.structure import (
    SET,
    Same,
    bracketed,
    in_any_order,
    in_order,
    inside,
    name_of,
    split,
)
from tandem_rlvr.tasks.math.grading.units import split_unit

BOTH_SIGNS = re.compile(r"\\(?:pm|mp)(?![a-z])")
RESTATED = re.compile(r"(.+) \((\d*\.\d+|[\d.]+ ?%)\)")
COORDINATES = ("xyz", "abcd")  # names whose order in a tuple goes without saying


def items(text: str) -> list[str]:
    sides = split(text, r"=|\\in(?![a-z])")
    in_set = inside(sides[-1] if len(sides) == 2 and name_of(sides[0]) else text, SET)
    if in_set and re.fullmatch(r"[^,]*(?<![\\a-zA-Z])[a-hj-z](?![a-zA-Z])[^,]*", in_set[1]):
        return [text]  # as likely the fractional part of a variable
    found = []
    for item in split(in_set[1] if in_set else text, SEPARATOR):
        signs = (("+", "-"), ("-", "+")) if BOTH_SIGNS.search(item) else ()
        found += [item.replace(r"\pm", a).replace(r"\mp", b).removeprefix("+") for a, b in signs] or [item]
    return found


def as_one_value_twice(answer: str, gold: str, same: Same) -> bool | None:
    """Decide an answer that gives one value in two spellings, like `3/8 or 0.375`. Both must match the gold."""
    restated = RESTATED.fullmatch(answer)
    spellings = list(restated.groups()) if restated else split(answer, r"\\lor(?![a-z])")
    values = {value_of(spelling) for spelling in spellings} if len(spellings) > 1 else {None}
    return all(same(spelling, gold) for spelling in spellings) if len(values) == 1 and None not in values else None


def as_lists(answer: str, gold: str, same: Same) -> bool | None:
    spelt_out = _assigned_singly(answer, gold), _assigned_singly(gold, answer)
    if spelt_out != (answer, gold):
        return same(*spelt_out)
    answers, golds = _as_solutions(items(answer)), _as_solutions(items(gold))
    if (answers, golds) == ([answer], [gold]):
        return None
    # `1,200` is one number, unless the other side is plainly a list.
    single = [len(found) == 1 or _is_one_number(text) for found, text in ((answers, answer), (golds, gold))]
    if all(single) and len(answers + golds) > 2:
        return None
    names, wanted_names = _names(answers), _names(golds)
    if len(answers) > 1 and len(golds) == 1:
        return _as_tuple(answer, golds[0], same)
    if len(wanted_names) > 1 and len(answers) == 1:
        return _as_tuple(gold, answers[0], lambda wanted, given: same(given, wanted))
    several = max(len(names), len(wanted_names)) > 1 and not any("_" in name for name in names | wanted_names)
    if several and (r"\lor" in answer) != (r"\lor" in gold):
        return False
    # `x=1, y=2` gives bare values an order.
    return (in_order if several and not (names and wanted_names) else in_any_order)(answers, golds, same)


def _assigned_singly(text: str, other: str) -> str:
    """Write `x=y=6` as `x=6, y=6`, if the other side gives several values."""
    *names, value = split(text, "=")
    is_chain = len(names) > 1 and all(map(name_of, names)) and items(text) == [text]
    gives_several = len(items(other)) > 1 or bracketed(split(other, "=")[-1])
    return ",".join(f"{name}={value}" for name in names) if is_chain and gives_several else text


def _as_solutions(found: list[str]) -> list[str]:
    """Write `m=4, n=9, m=6, n=1` as two pairs, since which values go together is part of the answer."""
    sides = [split(item, "=") for item in found]
    names = [name_of(each[0]) if len(each) == 2 else None for each in sides]
    size = len(set(names))
    if None in names or not 1 < size < len(names) or len(names) % size:
        return found
    groups = [{each[0]: each[1] for each in sides[start : start + size]} for start in range(0, len(sides), size)]
    if any(len(group) != size or group.keys() != groups[0].keys() for group in groups):
        return found
    order = sorted(groups[0]) if any(groups[0].keys() <= set(known) for known in COORDINATES) else list(groups[0])
    return [f"({','.join(order)})=({','.join(group[name] for name in order)})" for group in groups]


def _names(found: list[str]) -> set[str]:
    return {name_of(sides[0]) or sides[0] for item in found if len(sides := split(item, "=")) > 1}


def _is_one_number(text: str) -> bool:
    last = split(text, r"=|\\approx")[-1]
    return any(numbers.THOUSANDS.fullmatch(split_unit(form).value) for form in (last, without_text_commands(last)))


def _as_tuple(listed: str, other: str, same: Same) -> bool:
    """Say whether a list is the other side's tuple, as `3, 8` and `x=3, y=8` are `(3, 8)`.

    A set or alternatives are not.
    """
    *label, entries = (bracketed(side) for side in split(other, "="))
    found = split(listed, r",|\\land")
    if not entries or entries[0] != "()" or len(label) > 1 or r"\lor" in listed or BOTH_SIGNS.search(listed):
        return False
    if names := _names(found):
        by_name = {name: item for item in found for name in _names([item])}
        if len(by_name) != len(found):
            return False
        orders = [label[0][1]] if label and label[0] else COORDINATES
        order = next((order for order in orders if names <= set(order)), by_name)
        found = [by_name[name] for name in order if name in names]
    return in_order(found, entries[1], same)
