"""Turning a response's tokens into the text that is graded, with its thinking marked so that every grader knows it."""

from itertools import accumulate
from typing import Any

from tandem_rlvr.core.thinking import CLOSES, COMMON_MARKS, OPENS, marks_in

LAST_TOKENS = 64  # enough for a mark and the white space after it


class Decoder:
    """Decodes a response.

    Special tokens are dropped, except thinking marks. Unusual marks become <think> and </think>.
    """

    def __init__(self, tokenizer: Any, prompt_ids: list[int]) -> None:
        """Prepare for a tokenizer.

        `prompt_ids` may be any chat's: its end shows whether the template opens a thought.
        """
        self._tokenizer, added = tokenizer, tokenizer.added_tokens_decoder
        self.marks = marks_in([*(token.content for token in added.values()), str(tokenizer.chat_template)])
        spelt = [mark for pair in self.marks.items() for mark in pair]
        special = {number: token.content for number, token in added.items() if token.special}
        self._dropped = {number for number, text in special.items() if not any(text in mark for mark in spelt)}
        self.has_special_marks = len(self._dropped) < len(special)
        uncommon = {opens: closes for opens, closes in self.marks.items() if COMMON_MARKS.get(opens) != closes}
        self._renamed = dict.fromkeys(uncommon, OPENS) | dict.fromkeys(uncommon.values(), CLOSES)
        self.opening = self.opened_by(prompt_ids)  # which the text begins with, though no token of it does

    def opened_by(self, prompt_ids: list[int]) -> str:
        """Return the opening mark that the prompt ends with, if it ends with one."""
        prompt = self._tokenizer.decode(prompt_ids[-LAST_TOKENS:]).rstrip()
        opened = next((opens for opens in self.marks if prompt.endswith(opens)), "")
        return self._renamed.get(opened, opened)

    def text(self, token_ids: list[int]) -> str:
        text = self._tokenizer.decode([each for each in token_ids if each not in self._dropped])
        for own, common in self._renamed.items():
            text = text.replace(own, common)
        return self.opening + text

    def pieces(self, token_ids: list[int]) -> list[str]:
        """Return each token's part of the text.

        A character or a mark that spans several tokens goes to the last of them.
        """
        from tokenizers.decoders import DecodeStream

        stream, backend = DecodeStream(skip_special_tokens=False), self._tokenizer.backend_tokenizer
        pieces = ["" if each in self._dropped else stream.step(backend, each) or "" for each in token_ids]
        for own, common in self._renamed.items():
            pieces = _replaced(pieces, own, common)
        return [self.opening + first for first in pieces[:1]] + pieces[1:]


def _replaced(pieces: list[str], old: str, new: str) -> list[str]:
    """Replace a text that may span several pieces, and keep their number."""
    characters, ends = list(text := "".join(pieces)), list(accumulate(map(len, pieces)))
    start = text.find(old)
    while start >= 0:
        characters[start : start + len(old)] = [*[""] * (len(old) - 1), new]
        start = text.find(old, start + len(old))
    return ["".join(characters[begin:end]) for begin, end in zip([0, *ends], ends, strict=False)]
