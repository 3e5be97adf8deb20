"""Finding the final answer in a response."""

import re
from itertools import pairwise

from tandem_rlvr.core.thinking import Span, thoughts
from tandem_rlvr.tasks.math.grading.words import DOUBTS, words_of

BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
BRACES = re.compile(r"\\.|[{}]", re.DOTALL)  # an escaped brace is text
BOXES_AND_BRACES = re.compile(rf"({BOX.pattern}\{{?)|{BRACES.pattern}", re.DOTALL)
UNBRACED = re.compile(r"-?\d+(?:\.\d+)?(?=\s*\$|\.?\s*\Z)")
# The prompt's own example. A response that repeats it has not given it as an answer.
EXAMPLE = r"inside \boxed{}, like \boxed{42} or \boxed{\frac{1}{2}}"
ECHO = re.compile(r"(?:inside\W{1,4}boxed\{\}\W{1,6})?like\W{1,6}boxed\{42\}\W{1,4}or\W{1,6}boxed\{\\frac\{1\}\{2\}\}")
LAYOUT = re.compile(rf"{BOX.pattern}|\\(?:text|mathrm|q?quad|displaystyle)|\\[^a-zA-Z]|[${{}}*]")
NAME_BEFORE = re.compile(r"(?<![\w\\])([a-zA-Z](?:_\{?\w\}?)? ?= ?)\\(?:boxed|fbox)\s*\{$")
ONLY_A_CONNECTIVE = re.compile(r"[\s,;]*(?:(?:and|\u548c)\s*)?")
CORRECTIONS = frozenset({"rather", "no", "wait", "actually", "instead", "so", "thus", "hence", "therefore", "but"})
ALTERNATIVES = r" \text{ or } "
LONGEST_GAP = 60  # characters between two boxes of one answer


def final_answer(text: str) -> str | None:
    """Return the content of the last box, joined with any boxes beside it that are its other parts or its alternatives.

    Return None if there is no box, or if the last one is empty, never closed or part of a thought.
    """
    boxes = final_boxes(text)
    contents = [text[start:end].strip() for start, end in boxes]
    if not contents or not contents[-1]:
        return None
    names = [_name_before(text, start) for start, _ in boxes]
    parts = list(dict.fromkeys(map(str.__add__, names, contents) if all(names) else contents))
    if len(parts) == 1:
        return contents[-1]
    joints = {_joint(text, earlier, later) for earlier, later in pairwise(boxes)}
    return (", " if joints == {"and"} else ALTERNATIVES).join(parts)


def final_answer_span(text: str) -> Span | None:
    boxes = final_boxes(text)
    return (boxes[0][0], boxes[-1][1]) if boxes else None


def final_boxes(text: str) -> list[Span]:
    """Return where the contents of the final answer's boxes lie, in their order in the text."""
    if "boxed{42}" in text:
        text = ECHO.sub(lambda echo: "." * len(echo[0]), text)
    start = max((end for begin, end in thoughts(text) if BOX.search(text, begin, end)), default=0)
    boxes: list[Span] = []
    for span in reversed(box_spans(text, start)):
        if span is None or (boxes and not _joint(text, span, boxes[-1])):
            break
        boxes.append(span)
    return boxes[::-1]


def _joint(text: str, earlier: Span, later: Span) -> str | None:
    """Return "and" if two boxes are parts of one answer, "or" if they are alternatives, and else None."""
    if later[0] - earlier[1] > LONGEST_GAP + len(r"}\boxed{") or not text[slice(*earlier)].strip():
        return None
    gap = LAYOUT.sub(" ", text[earlier[1] : later[0]])
    gap = re.sub(r"(?<!\w)[a-zA-Z](?:_ ?\w ?)? ?=\s*$", "", gap)
    if ONLY_A_CONNECTIVE.fullmatch(gap):
        return "and" if gap.strip() else "or"
    if gap.strip() in ("/", "|", "("):
        return "or"
    words = set(words_of(gap))
    offers_another = words & {"or", "\u6216", "\u6216\u8005", "could", "might", *(DOUBTS - {"wrong", "incorrect"})}
    return "or" if offers_another and not words & CORRECTIONS else None


def _name_before(text: str, start: int) -> str:
    name = NAME_BEFORE.search(text, max(0, start - 30), start)
    return name[1] if name else ""


def box_spans(text: str, start: int = 0) -> list[Span | None]:
    """Return where each box's content lies, or None for a box that is never closed.

    A box within a box is just content.
    """
    spans: list[Span | None] = []
    opened: list[tuple[int, int] | None] = []  # for the brace of a box, its place in spans and in the text
    if not (first := BOX.search(text, start)):
        return []
    # The braces before the first box can close none. A backslash right before it may escape its own.
    for mark in BOXES_AND_BRACES.finditer(text, len(text[: first.start()].rstrip("\\"))):
        if mark[0] == "{":
            opened.append(None)
        elif mark[0] == "}":
            if opened and (box := opened.pop()):
                spans[box[0] :] = [(box[1], mark.start())]
        elif mark[1] and mark[1].endswith("{"):
            opened.append((len(spans), mark.end()))
            spans.append(None)
        elif mark[1]:
            number = UNBRACED.match(text, mark.end())
            spans.append(number.span() if number else None)
    return spans


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for mark in BRACES.finditer(text, opening):
        depth += {"{": 1, "}": -1}.get(mark.group(), 0)
        if depth == 0:
            return mark.start()
    return None
