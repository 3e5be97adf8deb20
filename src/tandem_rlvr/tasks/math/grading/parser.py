"""Parsing LaTeX into SymPy with math-verify's parser, after rewriting the notation that it would drop or misread."""

import re
import zlib
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from sympy.core.function import AppliedUndef

SUBSCRIPT = r"_(?:\w|\{(?:[^{}]|\{[^{}]*\})*\})"
LETTER = r"(?:\\[a-zA-Z]+|[a-zA-Z])"
# Variables that it would refuse, or read as something else: without a prime, as the imaginary unit, as a transpose.
SPECIAL_VARIABLE = re.compile(
    rf"\\(?:hat|d?dot|vec|tilde|bar) ?(?:\{{ ?{LETTER} ?\}}|{LETTER})(?:{SUBSCRIPT})?'*"
    rf"|{LETTER}(?:{SUBSCRIPT})?'+(?:{SUBSCRIPT})?"
    rf"|{LETTER}_(?:\\text\{{[^{{}}]*\}}|\{{ ?\\(?:text\{{[^{{}}]*\}}|max|min|odot) ?\}})"
    rf"|(?:\\gamma|\\Gamma(?! ?\()|\\hbar|[EIT])(?:{SUBSCRIPT})?|(\\[a-zA-Z]+)"
)
DOUBLE_FACTORIAL = re.compile(r"(?<![\d.^_])(\d{1,3})!!(?!!)")
CALCULUS = re.compile(r"\\int|\\frac\{d[ a-z^]?.{0,6}\}\{d ?(?:[a-zA-Z]|\\[a-zA-Z]+)(?:\^\{\d\})? ?\}")
REWRITES: list[tuple[str, str]] = [
    ("\u00b0", r"\\cdot\\frac{\\pi}{180}"),
    ("%", r"\\cdot\\frac{1}{100}"),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (r"\\bmod(?![a-z])", r"\\mod"),
    (r"(\\max|\\min) ?\\\{(.*?)\\\}", r"\1(\2)"),
    (r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})(?! ?(?:[a-zA-Z(^]|\\(?!times|cdot|div|rfloor|rceil)))", r"(\1+\2)"),
    # Square brackets that are not needed to group terms are the old sign for the floor.
    (r"(?<![a-zA-Z])\[([^][+-]*(?<![\\a-zA-Z])[a-zA-Z][^][+-]*)\](?!\^)", r"\\lfloor \1\\rfloor "),
]
# A number's subscript, numbers run together, a bar's subscript, a prime, words, whatever a zero would swallow,
# and what it takes for something else: a double factorial, a congruence, an approximation, and the gcd of integers.
LOST = re.compile(
    r"(?<![_^{\d])\d+(?:_| \.?\d)|\.\d*\.|[|)\]]_|'|\\text\{(?! ?[a-zA-Z] ?\})"
    r"|(?:^|[-+(\d]) ?\{[\d.]+\} ?[{(\d]|(?<![\d._^])0 ?(?:[a-zA-Z]{2}|\(|\\text)"
    r"|!!|\\pmod|\\approx|(?:gcd|lcm)\W*\([^)]*[a-zA-Z]"
)


class _Converter(_Latex2Sympy):
    """latex2sympy's converter, with two corrections. math-verify pins the release that it comes from."""

    def parse_number(self, text: str) -> Any:
        """Read a number exactly, where the base class would make a float."""
        return sympy.Rational(*Fraction(text.replace(",", "")).as_integer_ratio())

    def convert_postfix_list(self, arr: list[Any], i: int = 0) -> Any:
        """Multiply two numbers that stand side by side.

        The base class takes them for a mixed number, and so `2(3)` for 5.
        """
        if i + 1 < len(arr) and isinstance(first := self.convert_postfix(arr[i]), sympy.Integer):
            rest = self.convert_postfix_list(arr, i + 1)
            return (self.mat_mul_flat if getattr(rest, "is_Matrix", False) else self.mul_flat)(first, rest)
        return super().convert_postfix_list(arr, i)


@lru_cache(maxsize=4096)
def parse(latex: str) -> Any:
    """Return the text as an expression or a matrix, or None unless the whole text is one."""
    latex = SPECIAL_VARIABLE.sub(_plain_variable, latex)
    latex = DOUBLE_FACTORIAL.sub(lambda found: f"({sympy.factorial2(int(found[1]))})", latex)
    if LOST.search(latex):
        return None
    if not CALCULUS.search(latex):  # or `da` is a differential
        latex = re.sub(r"(\\[a-zA-Z]+|_\{[a-zA-Z]+\})|d(?= ?[a-zA-Z\\])", lambda m: m[1] or "{d}", latex)
    for pattern, replacement in REWRITES:
        latex = re.sub(pattern, replacement, latex)
    try:
        parsed = _Converter(config=ConversionConfig(lowercase_symbols=False)).parse(latex)
    except (MemoryError, RecursionError):
        raise
    except Exception:  # the parser reports bad syntax as a bare Exception
        return None
    if isinstance(parsed, sympy.MatrixBase):
        parsed = parsed.as_immutable()
    if not isinstance(parsed, sympy.Expr):
        return None
    with sympy.evaluate(False):
        parsed = parsed.xreplace({sympy.Symbol("i"): sympy.I})
        # It reads `n(n-1)` as a call.
        return parsed.replace(
            lambda part: isinstance(part, AppliedUndef) and len(part.args) == 1 and part.args[0].is_Add,
            lambda call: sympy.Symbol(call.func.__name__) * call.args[0],
        )


def _plain_variable(found: re.Match[str]) -> str:
    spelling = re.sub(r"\\text|[{} ]", "", found[0])
    return found[1] or f" Q_{{{zlib.crc32(spelling.encode())}}} "
