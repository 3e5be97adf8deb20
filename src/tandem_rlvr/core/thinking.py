"""Which parts of a response are the model's thinking. Nothing in them counts as its answer."""

import re
from collections.abc import Iterable

OPENS, CLOSES = "<think>", "</think>"
# The closing mark for each opening one: Qwen's and DeepSeek's, then Mistral's, Gemma's, Seed's, Kimi's, Command's,
# OpenThinker's, EXAONE's and gpt-oss's.
COMMON_MARKS = {
    OPENS: CLOSES,
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<seed:think>": "</seed:think>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<thought>": "</thought>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
ANY_MARK = re.compile("|".join(re.escape(mark) for pair in COMMON_MARKS.items() for mark in pair))
TAG_OF_THINKING = re.compile(r"[<\[][\w|/:]{0,20}(?:think|thought|reason)[\w|/]{0,20}[>\]]", re.IGNORECASE)
SAYS_CLOSING = re.compile(r"/|(?<![a-z])(?:end|stop)", re.IGNORECASE)
SAYS_POSITION = re.compile(rf"{SAYS_CLOSING.pattern}|(?<![a-z])(?:begin|start)|_", re.IGNORECASE)
Span = tuple[int, int]


def marks_in(texts: Iterable[str]) -> dict[str, str]:
    """Return the closing mark for each opening one that a model's added tokens and chat template spell."""
    spelt = "\n".join(texts)
    tags = sorted(set(TAG_OF_THINKING.findall(spelt)))
    closing = {SAYS_POSITION.sub("", tag): tag for tag in tags if SAYS_CLOSING.search(tag)}
    own = {tag: closes for tag in tags if (closes := closing.get(SAYS_POSITION.sub("", tag), tag)) != tag}
    return own | {opens: closes for opens, closes in COMMON_MARKS.items() if opens in spelt or closes in spelt}


def thoughts(text: str) -> list[Span]:
    """Return where each thought lies, with its marks. One that is never closed runs to the end of the text.

    If the first mark is a closing one, the prompt may have opened the thought, so it runs from the start. Any later
    closing mark without its opening one is plain text.
    """
    spans: list[Span] = []
    position = 0
    while mark := ANY_MARK.search(text, position):
        position = mark.end()
        if closes := COMMON_MARKS.get(mark[0]):
            position = found + len(closes) if (found := text.find(closes, position)) >= 0 else len(text)
            spans.append((mark.start(), position))
        elif not spans:
            spans.append((0, position))
    return spans


def after_thinking(text: str) -> int:
    """Return where the answer begins: after the thought that the response opens with, if it opens with one."""
    opens_with_one = text.lstrip().startswith(tuple(COMMON_MARKS))
    return thoughts(text)[0][1] if opens_with_one else 0


def without_thoughts(text: str) -> str:
    """Return the text without any of its thoughts, or their marks."""
    return without_spans(text, thoughts(text))


def without_spans(text: str, spans: Iterable[Span]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def with_opening_mark(text: str) -> str:
    """Restore the mark that a chat template wrote, which a response saved by another program lacks."""
    mark = ANY_MARK.search(text)
    return next((opens for opens, closes in COMMON_MARKS.items() if mark and mark[0] == closes), "") + text
