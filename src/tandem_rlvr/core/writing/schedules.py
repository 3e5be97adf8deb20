"""The schedules, which say who writes the next token.

That depends only on the rollout's seed and its response so far.
"""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.core.writing import own_schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary

SCHEDULES = ("paragraph", "sentence", "word", "bernoulli", "chunk")
FIRST_WRITERS = ("senior", "junior", "random")
# After a digit a stop counts only once white space follows, so that 3.14 stays whole.
SENTENCE_END = re.compile(r"[\n\u3002\uff01\uff1f]|\D[.?!]|[.?!]\s")


@dataclass(frozen=True)
class Schedule:
    """How two models take turns. `name` is a built-in schedule's, or FILE.py:FUNCTION."""

    name: str = "paragraph"
    senior_probability: float = 0.5  # word and bernoulli
    max_gap_tokens: int = 32  # word: the longest stretch without a draw
    chunk_size: int = 1  # chunk
    first_writer: str | None = None  # by default the first draw under word and bernoulli, and else the senior
    sha256: str | None = None  # of the user's file; it is filled in

    def __post_init__(self) -> None:
        if self.name not in SCHEDULES and not own_schedule.is_own(self.name):
            raise TandemError(f"Unknown schedule {self.name!r}. Choose from: {', '.join(SCHEDULES)}, FILE.py:FUNCTION.")
        if self.first_writer not in (None, *FIRST_WRITERS):
            raise TandemError(f"Unknown first writer {self.first_writer!r}. Choose from: {', '.join(FIRST_WRITERS)}.")
        if not 0 <= self.senior_probability <= 1:
            raise TandemError(f"The senior's probability must be from 0 to 1, not {self.senior_probability}.")
        if min(self.max_gap_tokens, self.chunk_size) < 1:
            raise TandemError("The longest gap between draws and the chunk size must be 1 or more.")
        if self.first_writer == ("random" if self.is_random else "senior"):  # so that equal schedules compare equal
            object.__setattr__(self, "first_writer", None)
        if self.name not in SCHEDULES and not self.sha256:
            for field, value in zip(("name", "sha256"), own_schedule.pinned(self.name), strict=True):
                object.__setattr__(self, field, value)

    @property
    def is_random(self) -> bool:
        return self.name in ("word", "bernoulli")

    @property
    def idle_fields(self) -> list[str]:
        """The names of the fields that this schedule does not read."""
        reads = {
            "senior_probability": self.is_random,
            "max_gap_tokens": self.name == "word",
            "chunk_size": self.name == "chunk",
        }
        return [name for name in reads if not reads[name]]

    @property
    def has_short_turns(self) -> bool:
        return self.is_random or (self.name == "chunk" and self.chunk_size < 16)

    def identity(self) -> dict[str, Any]:
        """The schedule as a result records it. A user's file is identified by its content, and not by its path."""
        stated = {name: value for name, value in asdict(self).items() if value is not None}
        return stated | {"name": self.name.rpartition(":")[2]}

    def __str__(self) -> str:
        described = {
            "word": f"word (p {self.senior_probability}, K {self.max_gap_tokens})",
            "bernoulli": f"bernoulli (p {self.senior_probability})",
            "chunk": f"chunk ({self.chunk_size} tokens)",
        }.get(self.name, Path(self.name).name)
        return described + (f", {self.first_writer} first" if self.first_writer else "")


class Baton:
    """Follows one response token by token. `with_senior` says whether the senior writes the next one."""

    def __init__(self, schedule: Schedule, vocabulary: Vocabulary, seed: int) -> None:
        self.schedule, self.vocabulary, self.seed = schedule, vocabulary, seed
        self.position = self.turn = 0
        if schedule.first_writer == "random":
            self.with_senior = uniform("first writer", seed) < 0.5
        elif schedule.first_writer:
            self.with_senior = schedule.first_writer == "senior"
        else:
            self.with_senior = self._draw() if schedule.is_random else True
        self._tokens_since_draw = 0
        self._text = ""  # as much of this turn's as the schedule needs
        self._token_ids: tuple[int, ...] = ()
        self._in_engine = False

    def advance(self, token_id: int) -> None:
        self.position += 1
        if self._hands_over(token_id):
            self.with_senior, self.turn, self._text, self._token_ids = not self.with_senior, self.turn + 1, "", ()

    def follow(self, token_ids: list[int]) -> list[int]:
        """Advance over the tokens, and return 1 for each that was the senior's to write, else 0."""
        mask = []
        for token_id in token_ids:
            mask.append(int(self.with_senior))
            self.advance(token_id)
        return mask

    def _hands_over(self, token_id: int) -> bool:
        match self.schedule.name:
            case "paragraph":
                self._text = self._text[-1:] + self.vocabulary.text(token_id)
                return "\n\n" in self._text
            case "sentence":  # which begins at its first letter or digit
                text = self.vocabulary.text(token_id)
                self._text = self._text[-1:] + text if self._text else re.sub(r"^\W+", "", text)
                return bool(SENTENCE_END.search(self._text))
            case "word":
                self._tokens_since_draw += 1
                if token_id in self.vocabulary.word_starts or self._tokens_since_draw == self.schedule.max_gap_tokens:
                    self._tokens_since_draw = 0
                    return self._draw() != self.with_senior
                return False
            case "bernoulli":
                return self._draw() != self.with_senior
            case "chunk":
                return self.position % self.schedule.chunk_size == 0
        return self._ask_own(token_id)

    def _ask_own(self, token_id: int) -> bool:
        self._text += self.vocabulary.text(token_id)
        self._token_ids += (token_id,)
        author, draw = "senior" if self.with_senior else "junior", uniform("author", self.seed, self.position)
        turn = own_schedule.Turn(author, self._text, self._token_ids, self.turn, self.position, draw)
        try:
            return own_schedule.hands_over(self.schedule.name, self.schedule.sha256, turn)
        except TandemError:
            if not self._in_engine:
                raise
            return True  # it would kill the engine; the writer's own baton meets the same fault, and raises it

    def _draw(self) -> bool:
        return uniform("author", self.seed, self.position) < self.schedule.senior_probability

    def to_state(self) -> dict[str, Any]:
        """Return plain data from which an engine can go on following the schedule. Call this only between turns."""
        place = {"at": self.position, "turn": self.turn, "senior": self.with_senior}
        return {"schedule": asdict(self.schedule), "seed": self.seed, **place}

    @classmethod
    def from_state(cls, state: dict[str, Any], vocabulary: Vocabulary) -> "Baton":
        baton = cls(Schedule(**state["schedule"]), vocabulary, state["seed"])
        baton.position, baton.turn, baton.with_senior = state["at"], state["turn"], state["senior"]
        baton._in_engine = True
        return baton
