"""What the schedules need to know about a token, derived from the tokenizer."""

from functools import cached_property
from typing import Any

from tandem_rlvr.core.errors import TandemError

SPACE_MARKERS = ("\u0120", "\u2581")  # byte-level BPE's and SentencePiece's


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._texts: dict[int, str] = {}
        # SentencePiece drops the space that opens a text, so each token is decoded after another.
        self._anchor_ids = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(tokenizer.decode(self._anchor_ids))

    def text(self, token_id: int) -> str:
        if token_id not in self._texts:
            self._texts[token_id] = self._tokenizer.decode([*self._anchor_ids, token_id])[self._anchor_length :]
        return self._texts[token_id]

    @cached_property
    def word_starts(self) -> frozenset[int]:
        """The paper's boundary tokens: entries whose raw form begins with the space marker."""
        initials = {piece[0] for piece in self._tokenizer.tokenize("a a")}
        for marker in SPACE_MARKERS:
            if marker in initials:
                return frozenset(i for piece, i in self._tokenizer.get_vocab().items() if piece.startswith(marker))
        raise TandemError("The word schedule needs a byte-level BPE or SentencePiece tokenizer, and this is neither.")
