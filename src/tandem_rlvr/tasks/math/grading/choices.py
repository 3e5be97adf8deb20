"""Answers to multiple-choice questions."""

import re

from tandem_rlvr.tasks.math.grading.normalize import SEPARATOR, without_text_commands
from tandem_rlvr.tasks.math.grading.structure import Same
from tandem_rlvr.tasks.math.grading.words import DOUBTS, words_of

CHOICE = re.compile(r"(?:\(([A-Ja-e])\)$|\(([A-J])\)[:.]?|([A-J])(?:$|[.):]))\s*(.*)")
# `I` is a numeral or a pronoun, `A` before a word an article, and a letter after a degree sign a scale.
OPTION = re.compile(
    r"(?<![a-zA-Z\\\u00b0])(?<!\u00b0 )(?!A [a-z]{3})(?:[A-E]+|[F-HJ])(?![a-zA-Z])|\([a-e]\)|^[a-e][ .,]+[a-e]\b"
)


def choice(text: str) -> tuple[str, str] | None:
    """Return the letter of the option that the text names and the text after it, or None if it names no option."""
    found = CHOICE.fullmatch(without_text_commands(text))
    if not found or re.match(SEPARATOR, found[4]):
        return None
    return "".join(filter(None, found.groups()[:3])).upper(), found[4]


def as_choices(answer: str, gold: str, same: Same) -> bool | None:
    given, wanted = choice(answer), choice(gold)
    if given and wanted and given[1] and wanted[1]:
        return given[0] == wanted[0] and same(given[1], wanted[1])
    if given and wanted:
        others = {option.strip("()").upper() for option in OPTION.findall(given[1])} - {given[0]}
        return given[0] == wanted[0] and not others and DOUBTS.isdisjoint(words_of(given[1]))
    if given and given[1]:
        return same(given[1], gold)
    if wanted and wanted[1]:
        return same(answer, wanted[1])
    return None
