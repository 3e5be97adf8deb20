"""Deciding whether two normalised answers say the same.

Each rule decides the answers of its shape, and skips the rest.
"""

from tandem_rlvr.tasks.math.grading.choices import as_choices, choice
from tandem_rlvr.tasks.math.grading.equations import CONGRUENCE, as_approximations, as_congruences, as_equations
from tandem_rlvr.tasks.math.grading.lists import as_lists, as_one_value_twice, items
from tandem_rlvr.tasks.math.grading.normalize import without_spaces
from tandem_rlvr.tasks.math.grading.quantities import is_quantity, same_quantity
from tandem_rlvr.tasks.math.grading.regions import SIGN, UNNAMED, as_regions, region
from tandem_rlvr.tasks.math.grading.structure import (
    Same,
    bracketed,
    in_order,
    matrix_rows,
    name_of,
    split,
    without_braces,
)


def equivalent(answer: str, gold: str) -> bool:
    answer, gold = without_braces(answer), without_braces(gold)
    if without_spaces(answer) == without_spaces(gold):
        return True
    of_several_values = (as_choices, as_one_value_twice, as_regions, as_lists)
    for rule in (*of_several_values, as_congruences, as_approximations, as_equations, _as_matrices, _as_tuples):
        verdict = rule(answer, gold, equivalent)
        if verdict is not None:
            return verdict
    return same_quantity(answer, gold)


def is_understood(text: str) -> bool:
    """Say whether every part of an answer can be parsed.

    If one cannot, only an answer with the same spelling can match.
    """
    text = without_braces(text)
    if choice(text) or CONGRUENCE.fullmatch(text):
        return True
    if SIGN.search(text) and (found := region(text)):
        parts = [side for side in found.sides() if side != UNNAMED]
    elif (parts := items(text)) != [text]:
        pass
    elif len(sides := split(text, r"=|\\approx")) > 1:
        parts = sides[1:] if not sides[0] or name_of(sides[0]) else sides
    elif rows := matrix_rows(text):
        parts = [entry for row in rows for entry in row]
    elif entries := bracketed(text):
        parts = entries[1]
    else:
        return is_quantity(text)
    return all(map(is_understood, parts))


def _as_matrices(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = matrix_rows(answer), matrix_rows(gold)
    if given and wanted:
        return in_order(given, wanted, lambda one, other: in_order(one, other, same))
    for rows, other in ((given, gold), (wanted, answer)):
        vector = bracketed(other)
        if rows and vector and (len(rows) == 1 or all(len(row) == 1 for row in rows)):
            return in_order(vector[1], [entry for row in rows for entry in row], same)
    return None


def _as_tuples(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = bracketed(answer), bracketed(gold)
    if given and wanted:
        return given[0] == wanted[0] and in_order(given[1], wanted[1], same)
    return None
