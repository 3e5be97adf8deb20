"""Comparing expressions with SymPy. That can run for ever or fill the memory, so only a grading worker imports this."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef

from tandem_rlvr.tasks.math.grading.parser import parse
from tandem_rlvr.tasks.math.grading.points import points

CALCULUS = (sympy.Derivative, sympy.Integral, sympy.Limit)


@lru_cache(maxsize=4096)
def real_value(latex: str) -> Any:
    """Return the text's value as a fraction that is right to 50 digits or as an infinity, or None if it is no real
    number.
    """
    parsed = parse(latex)
    if parsed is None or parsed.is_Matrix or parsed.free_symbols:
        return None
    value = _with_real_roots(parsed).doit().evalf(60)
    if value.is_Float:
        return sympy.Rational(str(value.evalf(50)))
    return value if value in (0, sympy.oo, -sympy.oo) else None


def same_expression(answer: str, gold: str, tolerance: Fraction = Fraction(0)) -> bool:
    given, wanted = parse(answer), parse(gold)
    if given is None or wanted is None or given.is_Matrix != wanted.is_Matrix:
        return False
    if given.is_Matrix:
        given, wanted = (sympy.Matrix(side.doit()) for side in (given, wanted))
        return given.shape == wanted.shape and all(_same(*pair, tolerance) for pair in zip(given, wanted, strict=True))
    return _same(given, wanted, tolerance)


def same_relation(answer: tuple[str, str], gold: tuple[str, str], directed: bool = False) -> bool:
    """Say whether one relation is a multiple of the other, with all terms on one side.

    If `directed`, a positive multiple.
    """
    sides = [parse(side) for side in (*answer, *gold)]
    if any(side is None or side.is_Matrix for side in sides):
        return False
    given, wanted = sides[0] - sides[1], sides[2] - sides[3]
    if not (given.free_symbols and wanted.free_symbols):
        return False
    values = list(_values(given, wanted))
    if not values:
        return any(sympy.expand(given - sign * wanted) == 0 for sign in ((1,) if directed else (1, -1)))
    first, first_wanted = next((pair for pair in values if 0 not in pair), (0, 0))
    if not first or (directed and not (first / first_wanted).evalf().is_positive):
        return False
    return all(_same_value(one * first_wanted, other * first, Fraction(0)) for one, other in values)


def _same(given: Any, wanted: Any, tolerance: Fraction) -> bool:
    if given.free_symbols and given == wanted:
        return True
    if (gap := _gap_beside_towers(given, wanted)) is not None:
        return bool(gap == 0)
    compared = False
    for one, other in _values(given, wanted):
        if not _same_value(one, other, tolerance):
            return False
        compared = True
    return compared or sympy.simplify(given - wanted) == 0


def _gap_beside_towers(given: Any, wanted: Any) -> Any:
    """Return the difference of two numbers whose powers are too large to work out but cancel, or else None."""
    if given.free_symbols or wanted.free_symbols:
        return None
    powers = (power for side in (given, wanted) for power in side.atoms(sympy.Pow))
    towers = {power: sympy.Dummy() for power in powers if power.exp.has(sympy.Pow) and _is_vast(power.exp)}
    if not towers:
        return None
    gap = sympy.expand((given.xreplace(towers) - wanted.xreplace(towers)).doit())
    return gap if gap.is_Rational else None


def _is_vast(number: Any) -> bool:
    return any(power.exp.has(sympy.Pow) for power in number.atoms(sympy.Pow)) or bool(abs(number.evalf(5)) > 10**5)


def linear_root(latex: str) -> tuple[str, Any, Any] | None:
    """For an expression `k(x - a)` in one letter, return that letter, `a`, and the absolute value of `k`."""
    parsed = parse(latex)
    if parsed is None or parsed.is_Matrix or len(parsed.free_symbols) != 1:
        return None
    (letter,) = parsed.free_symbols
    line = parsed.doit().as_poly(letter)
    if line is None or line.degree() != 1 or not all(part.is_real for part in line.all_coeffs()):
        return None
    return letter.name, -line.TC() / line.LC(), abs(line.LC())


def _values(*expressions: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the expressions' exact values at fixed points, which settle a comparison far sooner than
    simplifying does.
    """
    both = sympy.Tuple(*(side.doit() if side.has(*CALCULUS) else side for side in expressions))
    if both.has(AppliedUndef, *CALCULUS):
        return
    # An absolute value is there to widen the domain, so with one, the points outside the other's domain count too.
    widened = both.has(sympy.Abs)
    both = _with_real_roots(both)
    roots = [(power.base, power.exp) for power in both.atoms(sympy.Pow)]
    roots += [(log.args[0], sympy.S.Half) for log in both.atoms(sympy.log)]
    roots = [(base, exponent) for base, exponent in roots if base.free_symbols and not exponent.is_Integer]
    for point in points(both):
        outside = (
            base.xreplace(point).evalf().is_negative and not exponent.xreplace(point).doit().is_Integer
            for base, exponent in roots
        )
        if widened or not any(outside):
            values = both.xreplace(point).doit()
            if all(value.is_number for value in values) and not values.has(sympy.zoo, sympy.nan):
                yield tuple(values)


def _with_real_roots(expression: Any) -> Any:
    """Make the odd roots of negative numbers real. For SymPy, the cube root of -8 is not -2 but a complex number."""

    def is_odd_root(part: Any) -> bool:
        exponent = part.exp.doit() if part.is_Pow and part.exp.is_number and not part.exp.is_Integer else sympy.S.One
        return bool(exponent.is_Rational and exponent.q > 1 and exponent.q % 2 and not part.base.has(sympy.I))

    def real_root(power: Any) -> Any:
        return sympy.sign(power.base) ** (power.exp.doit().p % 2) * sympy.Abs(power.base) ** power.exp

    return expression.replace(is_odd_root, real_root) if expression.find(is_odd_root) else expression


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
