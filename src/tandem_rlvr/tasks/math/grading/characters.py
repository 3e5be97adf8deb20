"""Rewriting Unicode mathematics as LaTeX."""

import re
import unicodedata
from itertools import groupby

SYMBOLS = str.maketrans(
    {
        "\u2212": "-", "\u2013": "-", "\u00d7": r"\times ", "\u00b7": r"\cdot ", "\u22c5": r"\cdot ", "\u2044": "/",
        "\u00f7": r"\div ", "\u221a": r"\sqrt ", "\u221b": r"\sqrt[3] ", "\u221c": r"\sqrt[4] ", "\u221e": r"\infty ",
        "\u00b0": r"^\circ ", "\u00b1": r"\pm ", "\u2213": r"\mp ", "\u2264": r"\le ", "\u2a7d": r"\le ",
        "\u2265": r"\ge ", "\u2a7e": r"\ge ", "\u2260": r"\ne ", "\u2248": r"\approx ", "\u222a": r"\cup ",
        "\u2229": r"\cap ", "\u2208": r"\in ", "\u2205": r"\emptyset ", "\u2228": r"\lor ", "\u2227": r"\land ",
        "\u230a": r"\lfloor ", "\u230b": r"\rfloor ", "\u2308": r"\lceil ", "\u2309": r"\rceil ", "\u2032": "'",
        "\u3001": ",", "\u3002": ".", "\u200b": "",
    }
)  # fmt: skip
# Folding would turn these into plain letters.
BEFORE_FOLDING = str.maketrans(
    {
        "\u00ba": "\u00b0", "\u02da": "\u00b0", "\u211d": r"\mathbb{R}", "\u2124": r"\mathbb{Z}",
        "\u2115": r"\mathbb{N}", "\u211a": r"\mathbb{Q}", "\u2102": r"\mathbb{C}", "\u33a0": r"\text{cm}^2",
        "\u33a1": r"\text{m}^2", "\u33a2": r"\text{km}^2", "\u33a4": r"\text{cm}^3", "\u33a5": r"\text{m}^3",
    }
)  # fmt: skip
# By the tag of a character's decomposition. Unmarked, a raised 5 after 3 would fold into 35.
SHAPES = {"<super>": "^{%s}", "<sub>": "_{%s}", "<fraction>": " %s", "<circle>": "(%s)"}


def as_latex(text: str) -> str:
    if text.isascii():
        return text
    pieces = []
    for tag, run in groupby(text.translate(BEFORE_FOLDING), lambda c: unicodedata.decomposition(c).partition(" ")[0]):
        pieces.append(SHAPES.get(tag, "%s") % unicodedata.normalize("NFKC", "".join(run)))
    text = re.sub(r"(?:\^\{(\d+)\}| (\d+))\u2044(?:_\{(\d+)\}|(\d+))", r"\\frac{\1\2}{\3\4}", "".join(pieces))
    return re.sub("[\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9]", _greek, text.translate(SYMBOLS))


def _greek(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\{name.title() if letter[0].isupper() else name.lower()} "
