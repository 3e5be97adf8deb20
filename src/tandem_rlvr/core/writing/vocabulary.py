"""What the schedules need to know about a token, derived from the tokenizer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from unicodedata import normalize

from tandem_rlvr.core.errors import TandemError

SPACE_MARKERS = ("\u0120", "\u2581")  # byte-level BPE's and SentencePiece's


class Vocabulary:
    def __init__(self, tokenizer: Any, is_strict: bool = True) -> None:
        """Unless `is_strict`, a character that the tokenizer lacks is treated as in a prompt, and is no error."""
        self._tokenizer, self._is_strict = tokenizer, is_strict
        self._texts: dict[int, str] = {}
        # SentencePiece drops the space that opens a text, so each token is decoded after another.
        self._anchor_ids = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(tokenizer.decode(self._anchor_ids))

    def text(self, token_id: int) -> str:
        if token_id not in self._texts:
            self._texts[token_id] = self._tokenizer.decode([*self._anchor_ids, token_id])[self._anchor_length :]
        return self._texts[token_id]

    def text_of(self, token_ids: list[int]) -> str:
        """Return the text that these tokens add to a response."""
        return self._tokenizer.decode([*self._anchor_ids, *token_ids], skip_special_tokens=True)[self._anchor_length :]

    def completes_any(self, stop_strings: Sequence[str], token_ids: Sequence[int]) -> bool:
        """Say whether the last of these tokens completes one of the strings."""
        last = self.text(token_ids[-1])
        for string in (string for string in stop_strings if string[-1] in last or "\ufffd" in last):
            tail = list(token_ids[-len(string.encode()) - 1 :])  # No token is shorter than a byte.
            before, after = (self._tokenizer.decode([*self._anchor_ids, *ids]) for ids in (tail[:-1], tail))
            if after.count(string) > before.count(string):
                return True
        return False

    def ids(self, text: str) -> list[int]:
        """Return the tokens that continue a response with this text. The name of a special token in it stays text."""
        for opening in ("", "\n"):  # SentencePiece would open it with a space
            skipped, ids = len(self._encode(opening)), self._encode(opening + text)
            spelt = self._tokenizer.decode([*self._anchor_ids, *ids[skipped:]])[self._anchor_length :]
            if normalize("NFC", spelt) == normalize("NFC", text):
                return ids[skipped:]
        if not self._is_strict:
            return self._encode(text)
        raise TandemError(f"The tokenizer of {self._tokenizer.name_or_path} cannot spell the other's {text[:80]!r}.")

    def plain_ids(self, text: str) -> list[int]:
        """Return the tokens of a text that an environment wrote, with none of the tokenizer's tags among them.

        Tags such as Qwen's </tool_response> are not marked as special, so they are spelt out here in two parts.
        """
        try:
            ids = self.ids(text)
        except TandemError:  # As in a prompt, a character that the tokenizer normalises or lacks does no harm.
            ids = self._encode(text)
        spelt: list[int] = []
        for token_id in ids:
            tag = self.tags.get(token_id)
            spelt += self.ids(tag[0]) + self.ids(tag[1:]) if tag else [token_id]
        return spelt

    @cached_property
    def tags(self) -> dict[int, str]:
        """The text of each token that was added to the tokenizer to mark something, by its id."""
        added = self._tokenizer.added_tokens_decoder.items()
        return {token_id: token.content for token_id, token in added if len(token.content.strip()) > 1}

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    @cached_property
    def word_starts(self) -> frozenset[int]:
        """The ids of the tokens that begin a word, which are those whose raw form begins with the space marker."""
        initials = {piece[0] for piece in self._tokenizer.tokenize("a a 1")}
        for marker in SPACE_MARKERS:
            if marker in initials:
                return frozenset(i for piece, i in self._tokenizer.get_vocab().items() if piece.startswith(marker))
        raise TandemError("The word schedule needs a byte-level BPE or SentencePiece tokenizer, and this is neither.")
