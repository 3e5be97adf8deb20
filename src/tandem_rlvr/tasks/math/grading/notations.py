"""Rarer ways to write a number or a statement, each rewritten as the usual one. `normalize` applies them in order."""

import re
from collections.abc import Callable

Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]
SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(SMALL_NUMBERS.split())}
NUMBER_WORDS |= {word: 20 + 10 * place for place, word in enumerate(TENS.split())}
RELATION_NAMES = {
    r"\ge": "ge",
    r"\le": "le",
    r"\ne": "ne",
    ">": "gt",
    "<": "lt",
    "=": "eq",
    r"\cap": "and",
    r"\cup": "or",
}
RELATION = r"\\(?:[lgn]e|c[au]p)(?![a-z])|[<>=]"
IN_REALS = r"\\in ?\(-\\infty,\\infty\)"
# What a statement about a function is understood to say anyway. Any narrower domain is part of the answer.
FOR_EVERY_VALUE = rf"(?:for (?:all|every|any)|\\forall) ?(?:real(?: numbers?)? ?)?[a-z](?: ?{IN_REALS})?"
FOR_A_CONSTANT = (
    r"for (?:some|any|a|an arbitrary) (?:real )?constant ?[a-zA-Z]"
    r"|where ?[a-zA-Z] ?is (?:a|an arbitrary|any) (?:real )?constant"
)
QUALIFIER = re.compile(rf"(?:{FOR_EVERY_VALUE}|{FOR_A_CONSTANT})\.?")


def _number_in_words(found: re.Match[str]) -> str:
    return str(sum(NUMBER_WORDS[word] for word in re.split("[- ]", found[2].lower())))


def _in_degrees(angle: re.Match[str]) -> str:
    degrees, minutes, seconds = (int(part or 0) for part in angle.groups())
    return rf"\frac{{{3600 * degrees + 60 * minutes + seconds}}}{{3600}}" + "\u00b0"


def _plain_greek(variant: re.Match[str]) -> str:
    """Replace a variant Greek letter by the plain one, unless the text has both, and so uses them for two things."""
    return variant[0] if f"\\{variant[1]}" in variant.string else f"\\{variant[1]}"


def _event_as_name(event: re.Match[str]) -> str:
    spelt = re.sub(RELATION, lambda relation: RELATION_NAMES[relation[0]], event[1])
    return f"P_{{{spelt}}}="


def _without_qualifier(statement: re.Match[str]) -> str:
    words = " ".join(re.sub(r"\\text\{|\}|\\q?quad|,(?!\\infty)", " ", statement[2]).split())
    return statement[1] if QUALIFIER.fullmatch(words) else statement[0]


def _count_of_selections(found: re.Match[str]) -> str:
    total, kind, chosen = found.groups()
    return rf"\binom{{{total}}}{{{chosen}}}" if kind == "C" else rf"(\binom{{{total}}}{{{chosen}}}\cdot {chosen}!)"


NUMBER_IN_WORDS = (
    rf"(?:{'|'.join(TENS.split())})(?:[- ](?:{'|'.join(SMALL_NUMBERS.split()[1:10])}))?"
    rf"|{'|'.join(SMALL_NUMBERS.split())}"
)
NOTATIONS: list[Rewrite] = [
    (rf"(?i)^\s*(\\text\{{)?\s*({NUMBER_IN_WORDS})\s*(?(1)\}})\s*$", _number_in_words),
    (r"""(?<![\d.^_])(\d{1,3})\s*\u00b0\s*([0-5]?\d)\s*'(?!')(?:\s*([0-5]?\d)\s*(?:''|"))?""", _in_degrees),
    (r"(\d*\.\d*)\\dot\s*\{?(\d)\}?(?:(\d*)\\dot\s*\{?(\d)\}?)?", r"\1\\overline{\2\3\4}"),
    (r"\\var(epsilon|phi|theta|rho)(?![a-zA-Z])", _plain_greek),
    (r"(?:^|(?<=[=(+-]))\s*[_^]\{?(\d+)\}?\s*(?:\\text\{)?([CP])\}?\s*_\{?(\d+)\}?", _count_of_selections),
    (r"^\s*(?:\\text\{)?C\}?\s*\((\d+),\s*(\d+)\)\s*$", r"\\binom{\1}{\2}"),
    (r"^([^<>|]+?)>\s*(\|[^|]+\|)\s*$", r"\2<\1"),
    (r"(?<=\s)!=", r"\\ne "),  # without the space, `n!=24` is a factorial
    (r"(?<=\))(or|and)(?=\()", r" \1 "),
    (r"(\\equiv[^(]*?)\s*\(?\s*(?:\\text\{\s*mod\s*\}|\\?b?(?<!p)mod)\s*\{?(\w+)\}?\s*\)?\s*$", r"\1 \\pmod{\2}"),
    (r"\\equiv(?![a-zA-Z])(?!.*mod)", "="),
    (rf"^\s*(?:P|\\Pr|\\mathbb\{{P\}})\s*\(((?=[^()]*(?:{RELATION}))[^()]*)\)\s*=", _event_as_name),
    (
        r"^(\s*[a-zA-Z]\([a-z]\)\s*=.*?)(,?\s*(?:\\q?quad\s*)?(?:\\text\{[\s,]*(?:for|where)|\\forall).*)$",
        _without_qualifier,
    ),
]
