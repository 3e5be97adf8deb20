"""Comparing what a program printed or returned with what was expected. This happens outside the sandbox."""

import json
import math
import re
from itertools import zip_longest
from typing import Any

FILLED_LINE = re.compile(rb"\S[^\n]*")
NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?")
LONGEST_INTEGER = 4000  # digits. Python refuses to convert more, as that takes quadratic time


class LongInteger(str):
    """Compared by its digits."""


VALUES = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) <= LONGEST_INTEGER else LongInteger(digits), strict=False
)


def same_output(printed: bytes, expected: bytes, tolerance: float) -> bool:
    """Line by line and token by token, blank lines aside."""
    if printed.strip() == expected.strip():
        return True
    for got, wanted in zip_longest(FILLED_LINE.finditer(printed), FILLED_LINE.finditer(expected)):
        if not got or not wanted:
            return False
        tokens = wanted[0].split()
        given = got[0].split(None, len(tokens))
        if len(given) != len(tokens) or not all(
            one == other or _same_decimal(one, other, tolerance) for one, other in zip(given, tokens, strict=True)
        ):
            return False
    return True


def _same_decimal(got: bytes, wanted: bytes, tolerance: float) -> bool:
    if wanted.lstrip(b"+-").isdigit() or not (NUMBER.fullmatch(wanted) and NUMBER.fullmatch(got)):
        return False
    return math.isfinite(float(wanted)) and _is_close(float(got), float(wanted), tolerance)


def same_value(got: Any, wanted: Any, tolerance: float) -> bool:
    """Of two values from JSON, in which tuples have become lists and keys text."""
    if isinstance(wanted, list):
        fits = isinstance(got, list) and len(got) == len(wanted)
        return fits and all(same_value(one, other, tolerance) for one, other in zip(got, wanted, strict=True))
    if isinstance(wanted, dict):
        fits = isinstance(got, dict) and got.keys() == wanted.keys()
        return fits and all(same_value(got[key], wanted[key], tolerance) for key in wanted)
    if isinstance(wanted, float) and (isinstance(got, float) or (isinstance(got, int) and abs(got) < 1e308)):
        return _is_close(got, wanted, tolerance) or (math.isnan(got) and math.isnan(wanted))
    return got == wanted and isinstance(got, LongInteger) == isinstance(wanted, LongInteger)


def _is_close(got: float, wanted: float, tolerance: float) -> bool:
    room = tolerance * (1 + 1e-9)  # or 0.333334 would miss 0.333333 by the rounding of their difference
    return math.isclose(got, wanted, rel_tol=room, abs_tol=room)
