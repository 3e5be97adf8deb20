"""Where to evaluate two expressions, so that they differ at one of the points if they differ anywhere."""

import random
from collections.abc import Iterator
from typing import Any

import sympy
from sympy import Rational
from sympy.functions.elementary.hyperbolic import HyperbolicFunction
from sympy.functions.elementary.trigonometric import InverseTrigonometricFunction

ROUNDINGS = (sympy.floor, sympy.ceiling)
KINKS = (*ROUNDINGS, sympy.Abs, sympy.Max, sympy.Min, sympy.sign, sympy.log, InverseTrigonometricFunction)
OF_COUNTS = (sympy.factorial, sympy.Sum, sympy.Product)
INTEGER_LETTERS = frozenset("jklmnpqKMN")  # by custom, in an expression that treats whole numbers specially
SIZES = [Rational(size) for size in ("17/41", "59/43", "149/47", "4/53", "421/59", "1453/61")]
FAR_SIZES = [Rational(size) * Rational(43, 41) for size in ("1e-9", "1e-3", "1e2", "1e4", "1e12")]
LARGEST_EXPONENT = 24


def points(expressions: Any) -> Iterator[dict[Any, Any]]:
    symbols = sorted(expressions.free_symbols, key=str)
    if not symbols:
        yield {}
        return
    powers = expressions.atoms(sympy.Pow)
    binomials = expressions.atoms(sympy.binomial)
    counts = _letters(*expressions.atoms(*OF_COUNTS), *(binomial.args[1] for binomial in binomials))
    may_be_counts = _letters(*binomials, *(power.exp for power in powers if power.base.is_negative))
    counts |= {symbol for symbol in may_be_counts if symbol.name in INTEGER_LETTERS}
    exponents = _letters(*(power.exp for power in powers), *expressions.atoms(sympy.exp, HyperbolicFunction))
    has_roots = any(power.base.free_symbols and not power.exp.doit().is_Integer for power in powers)
    # A smooth expression is settled by a few values. One with kinks may differ on any stretch between them.
    sizes = SIZES + (_more_sizes(expressions) if has_roots or expressions.has(*KINKS, sympy.Mod) else [])
    draws = random.Random(0)
    columns: list[list[Any]] = []
    for symbol in symbols:
        values = [sign * size for size in sizes for sign in (1, -1)]
        if symbol in counts:
            values = [sympy.Integer(3 + index * 7 % 38) for index in range(len(values))]
        elif symbol in _letters(*expressions.atoms(sympy.Mod)):
            values = [sympy.ceiling(abs(value)) if symbol.name in INTEGER_LETTERS else abs(value) for value in values]
        elif symbol.name in INTEGER_LETTERS and expressions.has(*ROUNDINGS):
            values = [sympy.floor(value) for value in values]
        if symbol in exponents:
            values = [value if abs(value) <= LARGEST_EXPONENT else value % LARGEST_EXPONENT for value in values]
        # Each list starts anywhere, so that signs and sizes are mixed.
        columns.append(draws.sample(values, len(values)) if columns else values)
    if len(symbols) > 1:  # a root of each letter is real only where all are positive
        for _ in SIZES:
            yield {s: abs(draws.choice(column[: 2 * len(sizes)])) for s, column in zip(symbols, columns, strict=True)}
    for row in zip(*columns, strict=True):
        yield dict(zip(symbols, row, strict=True))


def _letters(*parts: Any) -> set[Any]:
    return {symbol for part in parts for symbol in part.free_symbols}


def _more_sizes(expressions: Any) -> list[Any]:
    """Return further values to test at: whole numbers and those between, extremes, and both sides of each constant."""
    constants = sorted({abs(number) for number in expressions.atoms(Rational)}, reverse=True)[:4]
    near = [constant + step for constant in constants for step in (Rational(-2, 7), Rational(2, 7), constant + 1)]
    return [Rational(whole) + part for whole in range(1, 9) for part in (0, Rational(4, 7))] + FAR_SIZES + near
