"""Taking a normalised answer apart at its brackets and separators."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from tandem_rlvr.tasks.math.grading.normalize import without_spaces, without_text_commands

Part = TypeVar("Part")
Same = Callable[[str, str], bool]
NAME = re.compile(
    r"\\?[a-zA-Z]+(?:_(?:\w|\{[^=]*\}))?'*(?:\([a-z,]+\))?|\([a-zA-Z](?:_\{\d\})?(?:,[a-zA-Z](?:_\{\d\})?)+\)"
)
INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne)(?![a-zA-Z])")
MATRIX = re.compile(r"\\begin\{pmatrix\}((?:(?!\\end).)*)\\end\{pmatrix\}")
SET = r"(\\\{)(.*)(\\\})"


def split(text: str, separator: str, keep: bool = False) -> list[str]:
    """Split outside all brackets, whose kinds need not match, as in `[1, 2)`. Kept separators are the odd items."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(rf"({separator})|([(\[{{]|\\langle|\\begin)|[)\]}}]|\\rangle|\\end", text):
        if mark[1] is None:
            depth += 1 if mark[2] else -1
        elif depth == 0:
            parts += [text[start : mark.start()].strip(), *([mark[1]] if keep else [])]
            start = mark.end()
    return [*parts, text[start:].strip()]


def inside(text: str, brackets: str) -> tuple[str, str] | None:
    """Return the brackets around the whole text and what they hold, or None if there are none."""
    match = re.fullmatch(brackets, text)
    if not match:
        return None
    depths = [0]
    for character in match[2]:
        depths.append(depths[-1] + (character in "([{") - (character in ")]}"))
    return (match[1] + match[3], match[2].strip()) if min(depths) == 0 else None


def without_braces(text: str) -> str:
    while braced := inside(text.strip(), r"(\{)(.*)(\})"):
        text = braced[1]
    return text.strip()


def bracketed(text: str) -> tuple[str, list[str]] | None:
    """Return the brackets and the entries of a tuple or an interval, or None for any other text."""
    found = inside(text.replace(r"\langle", "(").replace(r"\rangle", ")"), r"([(\[])(.*)([)\]])")
    entries = split(found[1], ",") if found else []
    return (found[0], entries) if found and len(entries) > 1 else None


def matrix_rows(text: str) -> list[list[str]]:
    matrix = MATRIX.fullmatch(text)
    return [row.split("&") for row in re.split(r"\\\\(?:\[\w+\])?", matrix[1]) if row.strip()] if matrix else []


def name_of(text: str) -> str | None:
    """Return a variable's name in one standard spelling, or None if the text is no name. `f(x)` is spelled `y`."""
    name = NAME.fullmatch(without_spaces(without_text_commands(text)))
    if not name or name[0] in (r"\pi", r"\infty", "e"):
        return None
    return re.sub(r"^[a-z]\(x\)$", "y", re.sub("[{}]", "", name[0]))


def in_order(answers: Sequence[Part], golds: Sequence[Part], same: Callable[[Part, Part], bool]) -> bool:
    return len(answers) == len(golds) and all(map(same, answers, golds))


def in_any_order(answers: Sequence[Part], golds: Sequence[Part], same: Callable[[Part, Part], bool]) -> bool:
    left = list(golds)
    for answer in answers if len(answers) == len(golds) else ():
        match = next((gold for gold in left if same(answer, gold)), None)
        if match is None:
            return False
        left.remove(match)
    return len(answers) == len(golds)
