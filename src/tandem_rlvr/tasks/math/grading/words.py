"""The words that change what a number says. Any other word after a number is a unit, or names what was counted."""

import re

DOUBTS = frozenset(
    [
        "maybe",
        "perhaps",
        "possibly",
        "probably",
        "either",
        "wrong",
        "incorrect",
        "isn't",
        "unless",
        "otherwise",
        "alternatively",
    ]
)
# Languages have few words of these classes, and so they can be listed where nouns cannot.
LOGIC = frozenset(
    [
        "or",
        "and",
        "not",
        "no",
        "nor",
        "non",
        "never",
        "neither",
        "but",
        "if",
        "else",
        "except",
        "excluding",
        "without",
        "is",
        "than",
        "least",
        "most",
        "above",
        "below",
        "under",
        "over",
        "beyond",
        "between",
        "before",
        "after",
        "till",
        "until",
        "upwards",
        "onwards",
        "ou",
        "oder",
        "nicht",
        "или",
        "не",
    ]
)
ARITHMETIC = frozenset(
    [
        "plus",
        "minus",
        "negative",
        "negated",
        "opposite",
        "divided",
        "multiplied",
        "added",
        "subtracted",
        "doubled",
        "tripled",
        "halved",
        "twice",
        "thrice",
        "factorial",
        "reciprocal",
        "inverse",
        "root",
        "sqrt",
        "power",
        "mod",
        "modulo",
        "max",
        "log",
        "pi",
        "infinity",
        "repeating",
        "recurring",
        "permille",
        "half",
        "halves",
        "quarter",
        "quarters",
        "dozen",
        "dozens",
        "lakh",
        "lakhs",
        "crore",
        "crores",
        "bn",
        "mln",
    ]
)
NUMBER = re.compile(
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand|[a-z]+illion"
    r"|(?:twen|thir|for|four|fif|six|seven|eigh|nine)(?:teen|ty|tieth))(?:th)?s?"
    r"|(?:third|fifth|eighth|ninth|twelfth)s?"
    r"|mil|[mb]ill?(?:i?on|iard)\w*|tausend|\u0442\u044b\u0441\u044f\u0447\w*"
    r"|\u043c\u0438\u043b\u043b\u0438[\u043e\u0430]\w+"
)
# Chinese writes no spaces, so these count wherever they stand: half, over, above, below, not, negative, at least.
IDEOGRAPHS = re.compile("[\u534a\u591a\u4f59\u4e0a\u4e0b\u4e0d\u975e\u8d1f\u81f3]")


def words_of(text: str) -> list[str]:
    return re.findall(r"(?<![\\a-z])[^\W\d_]+(?:'t)?", text.lower())


def carries_value(word: str) -> bool:
    listed = word in DOUBTS or word in LOGIC or word in ARITHMETIC
    return bool(listed or NUMBER.fullmatch(word) or IDEOGRAPHS.search(word) or any(map(str.isnumeric, word)))
