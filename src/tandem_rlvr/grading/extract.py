"""Finding the final answer in a response."""

import re

BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
BRACES = re.compile(r"\\.|[{}]", re.DOTALL)  # an escaped brace is text
UNBRACED = re.compile(r"-?\d+(?:\.\d+)?(?=\s*\$|\.?\s*\Z)")


def final_answer(text: str) -> str | None:
    """What the last box holds. None if there is no box, or the last is empty or never closed."""
    span = final_answer_span(text)
    return (text[span[0] : span[1]].strip() or None) if span else None


def final_answer_span(text: str) -> tuple[int, int] | None:
    start = max((box.end() for box in BOX.finditer(text)), default=None)
    if start is None:
        return None
    if not text.startswith("{", start):
        number = UNBRACED.match(text, start)
        return number.span() if number else None
    end = closing_brace(text, start)
    return None if end is None else (start + 1, end)


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for mark in BRACES.finditer(text, opening):
        depth += {"{": 1, "}": -1}.get(mark.group(), 0)
        if depth == 0:
            return mark.start()
    return None
