"""Separating a quantity from its unit, currency or percent sign."""

import re
from dataclasses import dataclass

from tandem_rlvr.grading.normalize import without_text_commands

SPELLINGS = {
    "mm": "millimeter millimetre", "cm": "centimeter centimetre", "m": "meter metre", "km": "kilometer kilometre",
    "in": "inch inches", "ft": "foot feet", "yd": "yard", "mi": "mile", "mg": "milligram", "g": "gram",
    "kg": "kilogram", "lb": "pound", "oz": "ounce", "ml": "milliliter millilitre", "l": "liter litre",
    "s": "sec second", "min": "minute", "h": "hr hour", "day": "", "week": "", "month": "", "yr": "year",
    "\u00b0": "deg degree", "rad": "radian", "\u00a4": "dollar usd", "\u20ac": "euro", "cent": "", "unit": "",
    "mi/h": "mph", "km/h": "kph", "/": "per", "j": "joule", "v": "volt", "w": "watt", "k": "kelvin", "hz": "hertz",
    "c": "celsius", "f": "fahrenheit", "n": "newton", "mol": "mole", "ev": "", "am": "", "pm": "", "gal": "gallon",
}  # fmt: skip
CANONICAL = {name: short for short, names in SPELLINGS.items() for name in (short, *names.split())}
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
# These change what the number before them says, so text that holds one is no unit. The comma was an "or".
QUALIFIERS = frozenset({
    ",", "or", "and", "not", "no", "least", "most", "than", "plus", "minus", "pi", "factorial", "half", "halves",
    "third", "thirds", "tenths", "dozen", "if", "unless", "except", "is", "wrong", "maybe", "max", "mod",
})  # fmt: skip
TEXT_UNIT = re.compile(
    r"(?:\\mu\s*)?\\text\{[^{}\d]*(?:\^\{-?\d\})?\s*\}(?:\s*\^\{-?\d\})?(?:\s*(?:/|\\cdot)(?=\s*\\text))?\s*"
)
PLAIN_WORD = re.compile(r"(?<=\s)([a-zA-Z][a-zA-Z./]+)(?:\^\{\d\})?\s*$")
CURRENCY = re.compile("[\u00a4\u20ac\u00a3\u00a5]")


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str  # in one spelling; empty if there is none


def split_unit(text: str) -> Quantity:
    value, written = _split_trailing_words(text)
    words = re.findall(r"[a-z]+|[/,]|-?\d", without_text_commands(written).lower().replace(".", ""))
    if not value or QUALIFIERS.intersection(words) or words in (["squared"], ["cubed"]):
        return Quantity(text, "")
    if words and words[0] in SCALES:
        value += rf"\times 10^{{{SCALES[words.pop(0)]}}}"
    if value.endswith(("%", "\u00b0")) and not re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
        words.insert(0, value[-1])
        value = value[:-1]
    if currency := CURRENCY.search(value):
        words = [currency.group(), *(word for word in words if _canonical(word) != currency.group())]
        value = CURRENCY.sub("", value)
    return Quantity(value.strip(), _one_spelling(words))


def _split_trailing_words(text: str) -> tuple[str, str]:
    start = len(text)
    for unit in reversed(list(TEXT_UNIT.finditer(text))):
        if unit.end() == start:
            start = unit.start()
    while (word := PLAIN_WORD.search(text[:start])) and _is_plain_unit(word[1].lower(), text[: word.start()]):
        start = word.start()
    value = text[:start].strip()
    # After an operator the text is an operand, as in `x_\text{max}` or `2+\text{a}`.
    return (text, "") if value.endswith(tuple("_^+-/=")) else (value, text[start:])


def _is_plain_unit(word: str, before: str) -> bool:
    """Outside \\text, letters may be a product of variables, so a word must be long or a known unit after a number."""
    parts = word.replace(".", "").split("/")
    known = word in ("square", "sq", "cubic") or all(_canonical(part) in SPELLINGS for part in parts)
    return bool(re.search(r"\d", before)) and (known or (len(word) > 3 and word.isalpha()))


def _canonical(word: str) -> str:
    singular = word.removesuffix("s") if len(word) > 2 else word
    return CANONICAL.get(word) or CANONICAL.get(singular) or singular


def _one_spelling(words: list[str]) -> str:
    powers = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3"}
    if len(words) > 1 and words[0] in powers:
        words = [words[1], words[0], *words[2:]]
    return re.sub(
        r"/([a-z]+)(\d?)$", lambda m: f"{m[1]}-{m[2] or 1}", "".join(powers.get(w) or _canonical(w) for w in words)
    )
