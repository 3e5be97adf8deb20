"""Comparing expressions. May run for ever or fill the memory, so only a grading worker imports this."""

import random
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef

WHOLE_NUMBER_FUNCTIONS = (sympy.floor, sympy.ceiling, sympy.factorial, sympy.binomial, sympy.Mod)


@lru_cache(maxsize=4096)
def parse(latex: str) -> Any:
    """The whole text by math-verify's parser, with decimals made exact. None if it is not mathematics."""
    latex = latex.replace("\u00b0", r"\cdot\frac{\pi}{180}").replace("%", r"\cdot\frac{1}{100}")
    try:
        parsed = latex2sympy(
            latex, normalization_config=None, conversion_config=ConversionConfig(lowercase_symbols=False)
        )
    except (MemoryError, RecursionError):
        raise
    except Exception:  # the parser reports bad syntax as a bare Exception
        return None
    if not isinstance(parsed, sympy.Basic):
        return parsed
    with sympy.evaluate(False):
        return parsed.xreplace({number: sympy.Rational(str(number)) for number in parsed.atoms(sympy.Float)})


def same_expression(answer: str, gold: str, tolerance: Fraction = Fraction(0)) -> bool:
    given, wanted = parse(answer), parse(gold)
    if given is None or wanted is None:
        return False
    if isinstance(given, sympy.Expr) and isinstance(wanted, sympy.Expr):
        if any(side.is_number and side.doit().has(sympy.zoo, sympy.nan) for side in (given, wanted)):
            return False
        if given == wanted:
            return True
        values = _values_at_points(given, wanted)
        if values is not None:
            return all(_same_value(one, other, tolerance) for one, other in values)
    return verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None, raise_on_error=True)


def same_equation(answer: list[str], gold: list[str]) -> bool:
    """Whether one equation is a multiple of the other, once each has all its terms on one side."""
    sides = [parse(side) for side in (*answer, *gold)]
    if not all(isinstance(side, sympy.Expr) for side in sides):
        return False
    given, wanted = sides[0] - sides[1], sides[2] - sides[3]
    values = _values_at_points(given, wanted)
    if values is None:
        return sympy.expand(given - wanted) == 0 or sympy.expand(given + wanted) == 0
    first, first_wanted = values[0]
    return (
        len(values) > 1
        and first * first_wanted != 0
        and all(_same_value(one * first_wanted, other * first, Fraction(0)) for one, other in values)
    )


def _values_at_points(*expressions: Any) -> list[tuple[Any, ...]] | None:
    """Exact values at fixed points, which settle a comparison far sooner than simplifying does. None if not numbers."""
    both = sympy.Tuple(*map(_as_plain_algebra, expressions))
    if both.has(sympy.Derivative, sympy.Integral, sympy.Sum, sympy.Product, sympy.Limit):
        return None
    symbols = sorted(both.free_symbols, key=str)
    whole = both.has(*WHOLE_NUMBER_FUNCTIONS) or any(
        power.base == -1 and power.exp.free_symbols for power in both.atoms(sympy.Pow)
    )
    draws = random.Random(0)
    values = []
    for point in range(12 if symbols else 1):
        sign = -1 if point % 2 and both.has(sympy.Abs) else 1
        numbers = [
            draws.randint(3, 40) if whole else sympy.Rational(draws.randint(1, 40 << point % 4), 41) for _ in symbols
        ]
        at_point = both.xreplace({s: sympy.sympify(sign * n) for s, n in zip(symbols, numbers, strict=True)}).doit()
        if not all(value.is_number for value in at_point):
            return None
        if not at_point.has(sympy.zoo, sympy.nan):
            values.append(tuple(at_point))
    return values or None


def _as_plain_algebra(expression: Any) -> Any:
    """The parser reads `n(n-1)` as a call, and `i` as a variable."""
    expression = expression.replace(
        lambda part: isinstance(part, AppliedUndef) and len(part.args) == 1 and part.args[0].is_Add,
        lambda call: sympy.Symbol(call.func.__name__) * call.args[0],
    )
    return expression.xreplace({sympy.Symbol("i"): sympy.I})


def _same_value(one: Any, other: Any, tolerance: Fraction) -> bool:
    if one == other:
        return True
    if not (one.is_finite and other.is_finite):
        return False
    if one.is_Rational and other.is_Rational and not tolerance:
        return False
    gap = abs(one.evalf(40) - other.evalf(40))
    if tolerance:
        return bool(gap <= sympy.Rational(tolerance))
    if gap > (1 + abs(other.evalf(40))) * sympy.Float("1e-30"):
        return False
    try:
        return all(part.evalf(15, strict=True, maxn=1000) == 0 for part in (one - other).as_real_imag())
    except PrecisionExhausted:  # no digit of the difference shows, even at a thousand places
        return True
