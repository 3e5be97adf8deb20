"""Separating a quantity from its unit, currency or percent sign."""

import re
from dataclasses import dataclass
from string import ascii_lowercase

from tandem_rlvr.tasks.math.grading.normalize import without_text_commands
from tandem_rlvr.tasks.math.grading.words import carries_value

SPELLINGS = {
    "mm": "millimeter millimetre", "cm": "centimeter centimetre", "m": "meter metre", "km": "kilometer kilometre",
    "in": "inch inches", "ft": "foot feet", "yd": "yard", "mi": "mile", "mg": "milligram", "g": "gram",
    "kg": "kilogram", "lb": "pound", "oz": "ounce", "ml": "milliliter millilitre", "l": "liter litre",
    "s": "sec second", "min": "minute", "h": "hr hour", "day": "", "week": "", "month": "", "yr": "year",
    "\u00b0": "deg degree", "rad": "radian", "\u00a4": "dollar usd", "\u20ac": "euro", "cent": "", "unit": "",
    "mi/h": "mph", "km/h": "kph", "/": "per", "j": "joule", "v": "volt", "w": "watt", "k": "kelvin", "hz": "hertz",
    "c": "celsius", "f": "fahrenheit", "n": "newton", "mol": "mole", "ev": "", "am": "", "pm": "", "gal": "gallon",
    "ohm": "omega", "kohm": "komega kiloohm",
}  # fmt: skip
ABROAD = {
    "mm": "\u6beb\u7c73 \u043c\u043c", "cm": "\u5398\u7c73 \u0441\u043c", "m": "\u7c73 \u043c", "g": "\u514b \u0433",
    "km": "\u5343\u7c73 \u516c\u91cc \u043a\u043c", "kg": "\u5343\u514b \u516c\u65a4 \u043a\u0433",
    "kw": "\u5343\u74e6", "\u00b0": "\u5ea6", "\u00a5": "\u5143 yuan", "square": "\u5e73\u65b9",
    "cubic": "\u7acb\u65b9",
}  # fmt: skip
CANONICAL = {
    name: short for table in (SPELLINGS, ABROAD) for short, names in table.items() for name in (short, *names.split())
}
SCALES = {
    "hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "\u767e": 2, "\u5343": 3, "\u4e07": 4,
    "\u842c": 4, "\u4ebf": 8, "\u0442\u044b\u0441": 3, "\u0442\u044b\u0441\u044f\u0447": 3, "\u043c\u043b\u043d": 6,
    "\ubc31": 2, "\ucc9c": 3, "\ub9cc": 4, "\uc5b5": 8,
}  # fmt: skip
LETTERS = frozenset("acfghjklmnstvw")  # any other single letter is a variable
SHORT_WORDS = ("of", "old", "red", "box", "boy", "no", "on", "up", "it", "is", "in")  # that would pass for products
IDEOGRAPH = "[\u4e00-\u9fff]"
# Known names first, and the longest of them, so that the thousand in a kilogram is not read as a scale.
KNOWN_IDEOGRAPHS = sorted((name for name in (*CANONICAL, *SCALES) if re.match(IDEOGRAPH, name)), key=len, reverse=True)
WORD = re.compile(rf"{'|'.join(KNOWN_IDEOGRAPHS)}|[^\W\d_]+|[/\u00b0]|-?\d")
POWER = r"\^\{-?\d\}"
TEXT_UNIT = re.compile(
    rf"(?:\\mu\s*)?\\text\{{(?:[^\W\d_]|[ ./()'\u00b0-]|\\(?=mu|Omega|cdot|AA))*(?:{POWER})?\s*\}}"
    rf"(?:\s*{POWER})?(?:\s*(?:/|\\cdot)(?=\s*\\text))?\s*"
)
PLAIN_WORD = re.compile(
    rf"(?:(?<=\s)([a-zA-Z][a-zA-Z./]+)|(?<=\u00b0) ?([CF])|\(([a-zA-Z][a-zA-Z ./]+)\)"
    rf"|((?:[^\W\d\x00-\x7f]/?)+))(?:{POWER})?\s*$"
)
SI_SYMBOL = re.compile(r"\b(?:[pnmkMGTP]?(?:eV|Hz|Pa|Wh|Omega|[mgsAKNJWVCFSTHBb])|Nm)\b")
CURRENCY = re.compile("[\u00a4\u20ac\u00a3\u00a5]")


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str  # in one spelling; empty if there is none
    symbols: frozenset[str] = frozenset()  # the unit's SI symbols as written, since `mW` is not `MW`

    def differs_in_case(self, other: "Quantity") -> bool:
        return any(a != b and a.lower() == b.lower() for a in self.symbols for b in other.symbols)


def split_unit(text: str) -> Quantity:
    value, written = _split_trailing_words(text)
    spelt = without_text_commands(written).replace(".", "").replace(r"\cdot", " ").replace(r"\Omega", "Omega")
    words = WORD.findall(spelt.lower())
    power = 0
    while words and words[0] in SCALES:
        power += SCALES[words.pop(0)]
    if not value or any(map(_is_no_unit, words)) or words in (["squared"], ["cubed"]):
        return Quantity(text, "")
    if power:
        value = (f"({value})" if re.search(r".[-+]", value) else value) + rf"\times 10^{{{power}}}"
    if value.endswith(("%", "\u00b0")) and not re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
        words.insert(0, value[-1])
        value = value[:-1]
    if currency := CURRENCY.search(value):
        words = [currency.group(), *(word for word in words if _canonical(word) != currency.group())]
        value = CURRENCY.sub("", value)
    return Quantity(value.strip(), _one_spelling(words), frozenset(SI_SYMBOL.findall(spelt)))


def _is_no_unit(word: str) -> bool:
    if word in CANONICAL or word in LETTERS or not word.isalpha():
        return False
    return word in ascii_lowercase or carries_value(word)  # `x` and `abc` are variables


def _split_trailing_words(text: str) -> tuple[str, str]:
    start = len(text)
    for unit in reversed(list(TEXT_UNIT.finditer(text))):
        if unit.end() == start:
            start = unit.start()
    while (word := PLAIN_WORD.search(text[:start])) and _is_plain_unit(word, text[: word.start()], start < len(text)):
        start = word.start()
    value = text[:start].strip()
    # After an operator the text is an operand, as in `x_\text{max}` or `2+\text{a}`.
    return (text, "") if value.endswith(tuple("_^+-/=")) else (value, text[start:])


def _is_plain_unit(found: re.Match[str], before: str, ends_a_unit: bool) -> bool:
    r"""Say whether letters outside \text are a unit, and no product of variables.

    They must be a known unit, or like a word.
    """
    word = next(filter(None, found.groups())).lower()
    if word == "sq" or not word.isascii() or _is_known(word) or _is_surely_a_word(word):
        return bool(re.search(r"\d", before))
    # A short word needs support: another word beside it, or brackets that stand apart from the number.
    neighbour = before.rstrip().rpartition(" ")[2]
    supported = ends_a_unit or _is_surely_a_word(neighbour) or (found[3] and before.endswith(" "))
    return bool(re.search(r"\d", before) and supported and may_be_a_word(word))


def _is_known(word: str) -> bool:
    return all(_canonical(part) in CANONICAL or part in SCALES for part in re.split("[/ ]", word.replace(".", "")))


def may_be_a_word(word: str) -> bool:
    """Say whether some letters may be a word. A product of variables is usually written in alphabetical order."""
    in_order = list(word) in (sorted(word), sorted(word, reverse=True)) and len(set(word)) == len(word)
    return bool(re.search("[aeiou]", word)) and (word in SHORT_WORDS or (len(word) > 2 and not in_order))


def _is_surely_a_word(word: str) -> bool:
    is_plural = word == "men" or (len(word) > 3 and re.fullmatch("[a-z]*[aeiou][a-z]*s", word))
    return bool(is_plural or (word.isalpha() and may_be_a_word(word) and (len(word) > 4 or len(set(word)) < len(word))))


def _canonical(word: str) -> str:
    singular = word.removesuffix("s") if len(word) > 2 else word
    return CANONICAL.get(word) or CANONICAL.get(singular) or singular


def _one_spelling(words: list[str]) -> str:
    words = [_canonical(word) if not word.isascii() else word for word in words]
    powers = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3"}
    if len(words) > 1 and words[0] in powers:
        words = [words[1], words[0], *words[2:]]
    return re.sub(
        r"/([a-z]+)(\d?)$", lambda m: f"{m[1]}-{m[2] or 1}", "".join(powers.get(w) or _canonical(w) for w in words)
    )
