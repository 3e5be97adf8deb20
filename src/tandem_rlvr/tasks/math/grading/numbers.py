"""Reading a written number exactly."""

import re
from fractions import Fraction

DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
SCIENTIFIC = re.compile(rf"({DECIMAL})(?:(?:\\times|\\cdot|x)10\^\{{([-+]?\d{{1,3}})\}})?")
FRACTION = re.compile(rf"\\frac\{{(-?{DECIMAL})\}}\{{(-?{DECIMAL})\}}|({DECIMAL})/(-?{DECIMAL})")
MIXED = re.compile(r"(\d+)(?:\\frac\{(\d+)\}\{(\d+)\}| (\d+)/(\d+))")
REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
# Fewer digits than this are a rough value, and no match for an exact one.
DIGITS_OF_A_ROUNDING = 6


def exact_value(text: str) -> Fraction | None:
    """Return the value of an integer, decimal, fraction or mixed number that is written without spaces, or else
    None.
    """
    if THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text.removeprefix("+"))
    if match := SCIENTIFIC.fullmatch(text):
        return sign * Fraction(match[1]) * Fraction(10) ** int(match[2] or 0)
    if match := FRACTION.fullmatch(text):
        numerator, denominator = map(Fraction, filter(None, match.groups()))
        return sign * numerator / denominator if denominator else None
    if match := MIXED.fullmatch(text):
        whole, numerator, denominator = map(Fraction, filter(None, match.groups()))
        return sign * (whole + numerator / denominator) if denominator else None
    if match := REPEATING.fullmatch(text):
        whole_digits, fixed, repeated = match.groups()
        tail = Fraction(int(repeated), 10 ** len(repeated) - 1)
        return sign * (int(whole_digits + fixed or 0) + tail) / 10 ** len(fixed)
    return None


def rounding_tolerance(text: str) -> Fraction:
    """Return half a unit in the last place of a decimal that is long enough to stand for an exact value, or else 0."""
    match = re.fullmatch(r"[-+]?(\d*)\.(\d+)", text)
    if not match or min(len(match[2]), len((match[1] + match[2]).lstrip("0")) + 1) < DIGITS_OF_A_ROUNDING:
        return Fraction(0)
    return Fraction(1, 2 * 10 ** len(match[2]))


def same_number(first: str, second: str) -> bool | None:
    """Say whether two plain numbers are equal, or return None for other texts.

    Only an endless decimal may be rounded.
    """
    one, other = exact_value(first), exact_value(second)
    if one is None or other is None:
        return None
    for decimal, value in ((first, other), (second, one)):
        if pow(10, value.denominator.bit_length(), value.denominator):
            return abs(one - other) <= rounding_tolerance(decimal)
    return one == other
