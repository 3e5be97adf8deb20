"""Answers that are one thing: a number with its unit, a time, a ratio, a word or an expression."""

import re
from fractions import Fraction
from typing import Any

from tandem_rlvr.tasks.math.grading import numbers, symbolic
from tandem_rlvr.tasks.math.grading.normalize import without_spaces, without_text_commands
from tandem_rlvr.tasks.math.grading.parser import parse
from tandem_rlvr.tasks.math.grading.units import Quantity, may_be_a_word, split_unit

BASE = re.compile(r"\(?(\d[\dA-F.]*|[A-F][\dA-F]+)\)?_\{\(?(\d+)\)?\}")
RATIO = re.compile(r"\d+(?::\d+)+")
CLOCK = re.compile(r"[012]?\d(?::[0-5]\d)+")


def value_of(text: str) -> Any:
    """Return the real number that a quantity stands for, to 50 digits, or None if it stands for none."""
    quantity = split_unit(text)
    value = symbolic.real_value(_exact_latex(quantity.value))
    return value / 100 if value is not None and quantity.unit == "%" else value


def is_rounding(rough: str, exact: str) -> bool:
    """Say whether `rough` is a decimal that differs from `exact` by less than a unit in its last place."""
    quantity, value = split_unit(rough), value_of(exact)
    written = without_spaces(quantity.value).replace(",", "")
    digits = numbers.SCIENTIFIC.fullmatch(written.removeprefix("-"))
    if value is None or not digits:
        return False
    whole, _, decimals = digits[1].partition(".")
    place = (-len(decimals) or len(whole) - len(whole.rstrip("0") or "0")) + int(digits[2] or 0)
    step = Fraction(10) ** place / (100 if quantity.unit == "%" else 1)
    return bool(abs(value_of(rough) - value) < step * Fraction(999, 1000))


def is_quantity(text: str) -> bool:
    plain = without_text_commands(text)
    if re.fullmatch(r"(?:[^\W\d_]|[ '.-]|\\mathbb\{.\})+", plain):
        return True
    return any(
        BASE.fullmatch(value) or RATIO.fullmatch(value) or parse(_exact_latex(value)) is not None
        for value in (split_unit(text).value, split_unit(plain).value)
    )


def same_quantity(answer: str, gold: str) -> bool:
    if without_spaces(without_text_commands(answer)) == without_spaces(without_text_commands(gold)):
        return True
    given, wanted = split_unit(answer), split_unit(gold)
    if not re.search(r"\d|\\pi", given.value + wanted.value) or r"\text{" in (answer[:6], gold[:6]):
        # The number may be inside the text, as in `\text{5 cm}`.
        plain = without_text_commands(answer), without_text_commands(gold)
        if not any(re.search(r"[\d\\+^/()|\[-]", text) for text in plain):
            return _same_words(*plain, may_be_product=plain == (answer, gold))
        given, wanted = split_unit(plain[0]), split_unit(plain[1])
    given, wanted = _on_one_clock(given, wanted), _on_one_clock(wanted, given)
    if given.unit and wanted.unit:
        shorter, longer = sorted((given.unit, wanted.unit), key=len)
        agree = shorter == longer or (shorter in "%\u00b0\u00a4" and longer.startswith(shorter))
        return agree and not given.differs_in_case(wanted) and _same_value(given.value, wanted.value)
    if _same_value(given.value, wanted.value):
        return True
    percent, other = (given, wanted) if given.unit == "%" else (wanted, given)
    share = numbers.exact_value(without_spaces(percent.value)) if percent.unit == "%" else None
    return share is not None and _same_value(str(share / 100), other.value)


def _on_one_clock(time: Quantity, other: Quantity) -> Quantity:
    """Write `7:15 pm` as `19:15`, if the other side is a time that only the 24-hour clock has."""
    hours, _, minutes = without_spaces(time.value).partition(":")
    is_afternoon = time.unit == "pm" and CLOCK.fullmatch(f"{hours}:{minutes}")
    if is_afternoon and not other.unit and re.match(r"(?:1[3-9]|2[0-3]) ?:", other.value):
        return Quantity(f"{int(hours) % 12 + 12}:{minutes}", "")
    return time


def _same_words(answer: str, gold: str, may_be_product: bool) -> bool:
    answer, gold = without_spaces(answer), without_spaces(gold)
    if may_be_product and len(gold) <= 3 and gold.isalpha() and not gold.isupper():
        is_reordered = sorted(answer) == sorted(gold) and not may_be_a_word(gold.lower())
        return is_reordered or (len(gold) > 1 and answer.casefold() == gold.casefold())
    return answer.casefold() == gold.casefold() if len(gold) > 1 else answer == gold


def _same_value(answer: str, gold: str) -> bool:
    given, wanted = without_spaces(answer), without_spaces(gold)
    if given == wanted:
        return True
    verdict = numbers.same_number(given, wanted)
    if verdict is not None:
        return verdict
    given_base, wanted_base = BASE.fullmatch(given), BASE.fullmatch(wanted)
    if given_base and wanted_base:
        return given_base.groups() == wanted_base.groups()
    if based := given_base or wanted_base:
        return based[1] in (given, wanted)
    if RATIO.fullmatch(given) or RATIO.fullmatch(wanted):
        return _same_ratio_or_time(given, wanted)
    answer, gold = _exact_latex(answer), _exact_latex(gold)
    tolerance = max(numbers.rounding_tolerance(given), numbers.rounding_tolerance(wanted))
    return symbolic.same_expression(answer, gold, tolerance)


def _exact_latex(text: str) -> str:
    value = numbers.exact_value(without_spaces(text))
    return text if value is None else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _same_ratio_or_time(answer: str, gold: str) -> bool:
    if not (RATIO.fullmatch(answer) and RATIO.fullmatch(gold)):
        ratio, other = (answer, gold) if RATIO.fullmatch(answer) else (gold, answer)
        is_time = CLOCK.fullmatch(ratio) and not numbers.FRACTION.fullmatch(other)
        return not is_time and bool(numbers.same_number(ratio.replace(":", "/"), other))
    given, wanted = ([int(part) for part in text.split(":")] for text in (answer, gold))
    if (CLOCK.fullmatch(answer) and CLOCK.fullmatch(gold)) or 0 in given + wanted or len(given) != len(wanted):
        return given == wanted
    return len(set(map(Fraction, given, wanted))) == 1
