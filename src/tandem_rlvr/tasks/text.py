"""The parts of a response that several tasks look for: what follows its thinking, and its fenced blocks."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

OPENS, CLOSES = "<think>", "</think>"
ASK_TO_THINK = f"\n\nFirst think between {OPENS} and {CLOSES}, then answer."
OPENING_FENCE = re.compile(r"(?<![`~])(`{3,}|~{3,})[ \t]*+([\w+#.-]*+)[^`\n]{0,80}+\n")


def after_thinking(text: str) -> int:
    """Where the answer begins. Thinking that never ends leaves none."""
    if CLOSES in text:
        return text.rindex(CLOSES) + len(CLOSES)
    return len(text) if text.lstrip().startswith(OPENS) else 0


@dataclass(frozen=True)
class Block:
    language: str  # in lower case; empty if the fence names none
    span: tuple[int, int]
    content: str


def fenced_blocks(text: str) -> Iterator[Block]:
    """The closed ones that follow the thinking. A fence may open after words, and close after code on its line."""
    position = after_thinking(text)
    while opening := OPENING_FENCE.search(text, position):
        position, (fence, language) = opening.end(), opening.groups()
        after_words = text[max(0, opening.start() - 200) : opening.start()].rpartition("\n")[2].strip()
        if after_words and not language and not after_words.endswith(":"):
            continue  # a sentence that speaks of fences
        mark = f"(?<!{fence[0]}){fence}{fence[0]}*+"
        if not (closing := re.compile(rf"^[ \t]*+{mark}(?!\w)|{mark}[ \t\r]*+$", re.MULTILINE).search(text, position)):
            return
        content = textwrap.dedent(text[position : closing.start()].replace("\r\n", "\n"))
        yield Block(language.lower(), (position, closing.start()), content)
        position = closing.end()
