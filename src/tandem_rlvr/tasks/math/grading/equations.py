"""Answers with `=` or `\\approx` in them. Every side must be a label, or say what the last one says."""

import re

from tandem_rlvr.tasks.math.grading import symbolic
from tandem_rlvr.tasks.math.grading.normalize import without_text_commands
from tandem_rlvr.tasks.math.grading.parser import parse
from tandem_rlvr.tasks.math.grading.quantities import is_rounding, value_of
from tandem_rlvr.tasks.math.grading.structure import INEQUALITY, Same, bracketed, in_any_order, name_of, split
from tandem_rlvr.tasks.math.grading.words import DOUBTS, LOGIC, words_of

CONGRUENCE = re.compile(r"([a-zA-Z]) ?\\equiv ?(-?\d+) ?\\pmod\{([1-9]\d*)\}")
SEGMENT = r"(?:\\overline\{[A-Z]+\}|\|?[A-Z]{2,}\|?|\[[A-Z]+\]|S_\{[^=]*\})"  # or a figure's area
WITH_AN_UNKNOWN = re.compile(r"\\(?:sin|cos|tan|log|ln|exp) ?[xy]|\|[xy]\||[xyz] ?[xyz] ?[xyz]?")  # spelt like a name
QUANTITY = re.compile(
    r"\\(?:lim|int)(?![a-z]).*|\\frac\{d ?[a-zA-Z]\}\{d ?[a-z]\}|\\(?:vec|bar|hat) ?\{?[a-zA-Z]\}?"
    r"|[a-z]\^\{-1\} ?\([\w.-]+\)|(?:[a-z]\()+-?\d+\)+|"
    r"(?:m ?)?\\angle[\w {}]+|[a-zA-Z]'*\(-?[\d.,/ ]+\)|\|[A-Za-z]+\||[EP] ?[(\[][^=]*[)\]]"
    r"|\\(?:sin|cos|tan|cot) ?(?:\\angle[A-Z ]+|\\[a-z]+|[A-Z])"
    rf"|{SEGMENT}(?: ?[:/] ?{SEGMENT})*|\\frac\{{{SEGMENT}\}}\{{{SEGMENT}\}}"
)


def as_approximations(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = _exact_part(answer), _exact_part(gold)
    if (given, wanted) == (answer, gold):
        return None
    return given is not None and same(given, wanted or split(gold, r"\\approx")[0])


def _exact_part(text: str) -> str | None:
    """Return the text without the roundings that follow its value, or None if one of them is not a rounding of that
    value.
    """
    exact, *roughs = split(text, r"\\approx")
    if not roughs:
        return text
    value = split(exact, "=")[-1]
    if not value or value_of(value) is None:
        return (f"{exact}=" if exact else "") + r"\approx ".join(roughs)
    return exact if all(is_rounding(rough, value) for rough in roughs) else None


def as_equations(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = split(answer, "="), split(gold, "=")
    if len(given) == len(wanted) == 1:
        return None
    if in_any_order(given, wanted, same):
        return True
    if len(wanted) == 1:
        return _is_one_statement(given, same) and _is_solved(given, same) and same(given[-1], gold)
    if len(given) == 1:
        if _is_label(wanted[0]) and (name_of(wanted[0]) or _names_a_quantity(wanted[0])):
            return same(answer, wanted[-1])
        return all(same(answer, side) for side in wanted)
    given = _with_argument_of(wanted[0], given)
    names, wanted_names = ({name for side in sides[:-1] if (name := name_of(side))} for sides in (given, wanted))
    if not _is_one_statement(given, same) or (len(wanted_names) > 1 and names != wanted_names):
        return False
    if names and names == wanted_names:
        return same(given[-1], wanted[-1])
    if same(given[0], wanted[0]):
        return same(given[-1], wanted[-1])
    return symbolic.same_relation((given[0], given[-1]), (wanted[0], wanted[-1]))


def _is_solved(sides: list[str], same: Same) -> bool:
    """Say whether an equation's last side is the value of what its first side names.

    `2x=10` is unfinished, and so is not.
    """
    first, last = sides[0], sides[-1]
    if WITH_AN_UNKNOWN.fullmatch(first):
        return False
    if name_of(first) or same(first, last) or is_rounding(last, first) or _names_a_quantity(first):
        return True
    if entries := bracketed(first):
        return all(map(name_of, entries[1]))
    # Contests ask for `m+n`. With x, y or z in it, such a sum is as likely one side of a line's equation.
    is_asked_for = re.fullmatch(r"[a-w](?: ?[-+/] ?[a-w])+|\\frac\{[a-w]\}\{[a-w]\}", first)
    return last != "0" and (bool(is_asked_for) or parse(first) is None)


def _with_argument_of(function: str, sides: list[str]) -> list[str]:
    """Rename the argument of a definition such as `f(t)=5t` to that of the other function, if that letter is free."""
    ours, theirs = (re.fullmatch(r"([a-zA-Z]) ?\(([a-z])\)", side) for side in (sides[0], function))
    if not ours or not theirs or ours[1] != theirs[1] or theirs[2] in _letters(" ".join(sides)):
        return sides
    return [re.sub(r"\\[a-zA-Z]+|[a-z]", lambda m: theirs[2] if m[0] == ours[2] else m[0], side) for side in sides]


def as_congruences(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = CONGRUENCE.fullmatch(answer), CONGRUENCE.fullmatch(gold)
    if not given or not wanted:
        return None
    agree = name_of(given[1]) == name_of(wanted[1]) and int(given[3]) == int(wanted[3])
    return agree and (int(given[2]) - int(wanted[2])) % int(wanted[3]) == 0


def _is_one_statement(sides: list[str], same: Same) -> bool:
    *earlier, last = sides
    for position, side in enumerate(earlier):
        if same(side, last) or is_rounding(last, side):
            continue
        if not _is_label(side):
            return False
        if position and not name_of(side) and not _is_working(side, label=sides[0]):
            return False
    return True


def _is_working(side: str, label: str) -> bool:
    r"""Say whether a middle side is working, like `\pi r^2` in `S = \pi r^2 = 4\pi`.

    `x=2x=6` is two answers run together.
    """
    runs_on = re.fullmatch(r"-?[\d.]+ ?[a-zA-Z]", side) or _letters(side) & _letters(label)
    return not runs_on and parse(side) is not None


def _is_label(side: str) -> bool:
    """Say whether a side of an equation only names what is being given, and states no value of its own."""
    plain = without_text_commands(side)
    words = set(words_of(plain)) - {"is"}
    in_doubt = (
        INEQUALITY.search(side)
        or words & (DOUBTS | LOGIC)
        or re.search(r"\\(?:not|neg|lnot|.?[a-zA-Z]*arrow|implies)\b", side)
    )
    entries = found[1] if (found := bracketed(side)) else [side]
    if side[:1].isdigit() and parse(side) is None:  # a value, and then something else
        return False
    return bool(plain) and not in_doubt and all(name_of(entry) or value_of(entry) is None for entry in entries)


def _names_a_quantity(side: str) -> bool:
    r"""Say whether a side names a quantity, like `\angle ABC`, `PQ:QR` or `f(2)`, and is no expression like `2x+y`."""
    return bool(QUANTITY.fullmatch(side))


def _letters(text: str) -> set[str]:
    return set(re.findall(r"\\[a-zA-Z]+|[a-zA-Z]", text)) - {r"\frac", r"\sqrt", r"\cdot"}
