"""What several tasks and recipes look for in a text, such as its fenced blocks, and the request to think."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from tandem_rlvr.core.thinking import CLOSES, OPENS, after_thinking, thoughts

ASK_TO_THINK = f"\n\nFirst think between {OPENS} and {CLOSES}, then answer."
OPENING_FENCE = re.compile(r"(?<![`~])(`{3,}|~{3,})[ \t]*+([\w+#.-]*+)[^`\n]{0,80}+\n")


@dataclass(frozen=True)
class Block:
    language: str  # in lower case; empty if the fence names none
    span: tuple[int, int]
    content: str


def fenced_blocks(text: str) -> Iterator[Block]:
    """Yield the closed blocks outside the response's thinking.

    A fence may open after words, and close right after code.
    """
    position = after_thinking(text)
    later_thoughts = thoughts(text)[bool(position) :][::-1]
    while opening := OPENING_FENCE.search(text, position):
        if later_thoughts and later_thoughts[-1][0] <= opening.start():
            start, end = later_thoughts.pop()
            position = end if start >= position else position  # a mark inside a block is part of its code
            continue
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


def gives_away(text: str | None, answer: str) -> bool:
    """Say whether the text states the answer as it is spelled, and not as part of a longer number or word."""
    spelled = r"\s*".join(map(re.escape, "".join(answer.strip("$ ").split())))
    return bool(spelled and text and re.search(rf"(?<![\w.-])(?<!\d,){spelled}(?!\w|[.,]\d)", text))
