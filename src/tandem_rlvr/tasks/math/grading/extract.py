"""Finding the final answer in a response."""

import re

BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
BRACES = re.compile(r"\\.|[{}]", re.DOTALL)  # an escaped brace is text
BOXES_AND_BRACES = re.compile(rf"({BOX.pattern}\{{?)|{BRACES.pattern}", re.DOTALL)
UNBRACED = re.compile(r"-?\d+(?:\.\d+)?(?=\s*\$|\.?\s*\Z)")
Span = tuple[int, int]


def final_answer(text: str) -> str | None:
    """What the last box holds. None if there is no box, or the last is empty, never closed or still a thought."""
    span = final_answer_span(text)
    return (text[span[0] : span[1]].strip() or None) if span else None


def final_answer_span(text: str) -> Span | None:
    thought = text.find("<think>", max(text.rfind("</think>"), 0))
    if thought >= 0 and BOX.search(text, thought):
        return None
    spans = box_spans(text)
    return spans[-1] if spans else None


def box_spans(text: str) -> list[Span | None]:
    """Where the content of each box lies, or None if it never ends. A box within a box is part of that content."""
    spans: list[Span | None] = []
    opened: list[tuple[int, int] | None] = []  # for the brace of a box, its place in spans and in the text
    for mark in BOXES_AND_BRACES.finditer(text):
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
