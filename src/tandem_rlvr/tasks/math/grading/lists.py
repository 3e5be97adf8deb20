"""Answers that are several values: lists, sets, and values given by name."""

import re

from tandem_rlvr.tasks.math.grading import numbers
from tandem_rlvr.tasks.math.grading.normalize import SEPARATOR, without_text_commands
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


def as_lists(answer: str, gold: str, same: Same) -> bool | None:
    answers, golds = items(answer), items(gold)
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


def _names(found: list[str]) -> set[str]:
    return {name_of(sides[0]) or sides[0] for item in found if len(sides := split(item, "=")) > 1}


def _is_one_number(text: str) -> bool:
    last = split(text, r"=|\\approx")[-1]
    return any(numbers.THOUSANDS.fullmatch(split_unit(form).value) for form in (last, without_text_commands(last)))


def _as_tuple(listed: str, other: str, same: Same) -> bool:
    """`3, 8` and `x=3, y=8` are the pair `(3, 8)`. A set, or alternatives, are not."""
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
