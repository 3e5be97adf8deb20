"""Comparing what a program printed or returned with what was expected. This happens outside the sandbox."""

import json
import math
import re
from itertools import islice, zip_longest
from typing import Any

from tandem_rlvr.tasks.code.tests import USUAL_TOLERANCE

FILLED_LINE = re.compile(rb"\S[^\n]*")
NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?")
FIXED_PLACES = re.compile(rb"[-+]?\d+\.(?!0+\Z)\d{1,2}0")  # as in a price or a version, where 4.1 is not 4.10
INDENT = re.compile(rb"^( *+)\S", re.MULTILINE)
WIDE_GAP = re.compile(rb"[^\w\s.,:;]  ++[^\w\s+-]")
MOST_LINES_LOOKED_AT = 1000
WIDEST_USUAL_GAP, FLOAT_NOISE = 5e-4, 1e-14
LONGEST_INTEGER = 4000  # digits. Python refuses to convert more, as that takes quadratic time


class LongInteger(str):
    """An integer that is too long to convert quickly, and is compared by its digits."""


VALUES = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) <= LONGEST_INTEGER else LongInteger(digits), strict=False
)


def same_output(printed: bytes, expected: bytes, tolerance: float) -> bool:
    """Say whether two outputs agree, token by token on each line.

    Blank lines do not count, nor spaces outside a drawing.
    """
    if printed.rstrip() == expected.rstrip():
        return True
    if _is_a_drawing(expected) or _is_a_drawing(printed):
        return _same_drawing(printed, expected)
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


def _is_a_drawing(output: bytes) -> bool:
    """Say whether an output is a drawing: its lines are indented differently, or have wide gaps between their signs."""
    indents = {indent[1] for indent in islice(INDENT.finditer(output), MOST_LINES_LOOKED_AT)}
    return len(indents) > 1 or (b"\n" in output.strip() and bool(WIDE_GAP.search(output)))


def _same_drawing(printed: bytes, expected: bytes) -> bool:
    got, wanted = ([line.rstrip() for line in text.split(b"\n") if line.strip()] for text in (printed, expected))
    if got and wanted and not wanted[0].startswith(b" "):  # some sets strip the expected output as a whole
        got[0] = got[0].lstrip()
    return got == wanted


def _same_decimal(got: bytes, wanted: bytes, tolerance: float) -> bool:
    if wanted.lstrip(b"+-").isdigit() or not (NUMBER.fullmatch(wanted) and NUMBER.fullmatch(got)):
        return False
    if not (math.isfinite(float(wanted)) and math.isfinite(float(got))):
        return False
    if FIXED_PLACES.fullmatch(wanted) and _last_place(got) > _last_place(wanted):
        return False
    rounding = max(_last_place(wanted), _last_place(got) if float(got) and abs(float(got)) < 1 else 0) / 2
    return _is_close(float(got), float(wanted), tolerance, rounding)


def _last_place(number: bytes) -> float:
    digits, _, exponent = number.lower().partition(b"e")
    return float(b"1e%d" % (int(exponent[:6] or 0) - len(digits.partition(b".")[2])))


def same_value(got: Any, wanted: Any, tolerance: float) -> bool:
    """Say whether two values agree. Both have come through JSON, which turns tuples into lists and keys into text."""
    if isinstance(wanted, list):
        fits = isinstance(got, list) and len(got) == len(wanted)
        return fits and all(same_value(one, other, tolerance) for one, other in zip(got, wanted, strict=True))
    if isinstance(wanted, dict):
        fits = isinstance(got, dict) and got.keys() == wanted.keys()
        return fits and all(same_value(got[key], wanted[key], tolerance) for key in wanted)
    if isinstance(wanted, float) and (isinstance(got, float) or (isinstance(got, int) and abs(got) < 1e308)):
        return _is_close(got, wanted, tolerance) or (math.isnan(got) and math.isnan(wanted))
    return got == wanted and isinstance(got, LongInteger) == isinstance(wanted, LongInteger)


def _is_close(got: float, wanted: float, tolerance: float, rounding: float = 0) -> bool:
    """Say whether two numbers agree within the tolerance, which may be absolute or relative.

    `rounding` is the error that the written digits leave open. A tolerance that the tests did not ask for is narrowed,
    so that it hides neither a tiny value nor the cents of a large one.
    """
    size = abs(wanted)
    room = tolerance * max(1, size)
    if tolerance == USUAL_TOLERANCE and size:
        room = min(room, max(rounding, min(WIDEST_USUAL_GAP, size / 1000), size * FLOAT_NOISE))
    # The factor keeps 0.333334 from missing 0.333333 by the rounding of their difference.
    return got == wanted or (math.isfinite(wanted) and abs(got - wanted) <= room * (1 + 1e-9))
