"""The schedules, which say who writes the next token.

That depends only on the rollout's seed and its response so far.
"""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.core.writing import own_schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary

SCHEDULES = ("paragraph", "sentence", "word", "bernoulli", "chunk")
WHOLE_TURNS = "turn"  # the schedule for environments, which hands over only between the assistant's turns
ALL_SCHEDULES = (*SCHEDULES, WHOLE_TURNS)
FIRST_WRITERS = ("senior", "junior", "random")
# After a digit a stop counts only once white space follows, so that 3.14 stays whole.
SENTENCE_END = re.compile(r"[\n\u3002\uff01\uff1f]|\D[.?!]|[.?!]\s")


@dataclass(frozen=True)
class ChatTurn:
    """What a writer must know of one of the assistant's turns. Only in an environment are there several."""

    number: int = 0
    # The texts that open and close a call. If the second is empty, a call runs to the end of the turn.
    call_marks: tuple[str, str] | None = None
    messages: Messages | None = None  # the chat so far, for a junior that is sent text


ONLY_TURN = ChatTurn()


@dataclass(frozen=True)
class Schedule:
    """How two models take turns. `name` is a built-in schedule's, or FILE.py:FUNCTION."""

    name: str = "paragraph"
    senior_probability: float = 0.5  # word, bernoulli and turn
    max_gap_tokens: int = 32  # word: the longest stretch without a draw
    chunk_size: int = 1  # chunk
    first_writer: str | None = None  # by default the first draw if the schedule has draws, else the senior
    sha256: str | None = None  # of the user's file; it is filled in

    def __post_init__(self) -> None:
        if self.name not in ALL_SCHEDULES and not own_schedule.is_own(self.name):
            known = ", ".join(ALL_SCHEDULES)
            raise TandemError(f"Unknown schedule {self.name!r}. Choose from: {known}, FILE.py:FUNCTION.")
        if self.first_writer not in (None, *FIRST_WRITERS):
            raise TandemError(f"Unknown first writer {self.first_writer!r}. Choose from: {', '.join(FIRST_WRITERS)}.")
        if not 0 <= self.senior_probability <= 1:
            raise TandemError(f"The senior's probability must be from 0 to 1, not {self.senior_probability}.")
        if min(self.max_gap_tokens, self.chunk_size) < 1:
            raise TandemError("The longest gap between draws and the chunk size must be 1 or more.")
        if self.first_writer == ("random" if self.is_random else "senior"):  # so that equal schedules compare equal
            object.__setattr__(self, "first_writer", None)
        if self.name not in ALL_SCHEDULES and not self.sha256:
            for field, value in zip(("name", "sha256"), own_schedule.pinned(self.name), strict=True):
                object.__setattr__(self, field, value)

    @property
    def is_random(self) -> bool:
        return self.name in ("word", "bernoulli", WHOLE_TURNS)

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
        return self.name in ("word", "bernoulli") or (self.name == "chunk" and self.chunk_size < 16)

    def identity(self) -> dict[str, Any]:
        """The schedule as a result records it. A user's file is identified by its content, and not by its path."""
        stated = {name: value for name, value in asdict(self).items() if value is not None}
        return stated | {"name": self.name.rpartition(":")[2]}

    def __str__(self) -> str:
        described = {
            "word": f"word (p {self.senior_probability}, K {self.max_gap_tokens})",
            "bernoulli": f"bernoulli (p {self.senior_probability})",
            WHOLE_TURNS: f"turn (p {self.senior_probability})",
            "chunk": f"chunk ({self.chunk_size} tokens)",
        }.get(self.name, Path(self.name).name)
        return described + (f", {self.first_writer} first" if self.first_writer else "")


class CallTracker:
    """Follows a turn's text, to tell whether its next token may belong to a call."""

    def __init__(self, opens: str, closes: str) -> None:
        self._opens, self._closes = opens, closes
        self._tail = ""  # as much of the latest text as a mark could have begun in
        self.is_in_call = False

    def read(self, text: str) -> None:
        self._tail += text
        while (mark := self._closes if self.is_in_call else self._opens) and mark in self._tail:
            self._tail, self.is_in_call = self._tail.partition(mark)[2], not self.is_in_call
        self._tail = self._tail[-max(len(self._opens), len(self._closes)) :]

    @property
    def may_be_in_call(self) -> bool:
        """Whether a call is open, or the text ends on the first part of a mark that takes several tokens."""
        return self.is_in_call or any(self._tail.endswith(self._opens[:end]) for end in range(1, len(self._opens)))


class Baton:
    """Follows one response token by token. `with_senior` says whether the senior writes the next one.

    In an environment each of the assistant's turns has a baton of its own, which does not change hands within a call.
    """

    def __init__(self, schedule: Schedule, vocabulary: Vocabulary, seed: int, chat_turn: ChatTurn = ONLY_TURN) -> None:
        self.schedule, self.vocabulary, self.seed = schedule, vocabulary, seed
        self.position = self.turn = 0
        if schedule.name == WHOLE_TURNS and chat_turn.number:
            self.with_senior = self._draw()
        elif schedule.first_writer == "random":
            self.with_senior = uniform("first writer", seed) < 0.5
        elif schedule.first_writer:
            self.with_senior = schedule.first_writer == "senior"
        else:
            self.with_senior = self._draw() if schedule.is_random else True
        self._tokens_since_draw = 0
        self._text = ""  # as much of this turn's as the schedule needs
        self._token_ids: tuple[int, ...] = ()
        self._in_engine = False
        self._call_marks = chat_turn.call_marks
        self._calls = CallTracker(*self._call_marks) if self._call_marks else None
        self._is_due = False  # whether the schedule has asked for a handoff that a call is holding up

    def advance(self, token_id: int) -> None:
        self.position += 1
        if self._calls:
            self._calls.read(self.vocabulary.text(token_id))
            if self._calls.is_in_call:
                return
        self._is_due = self._is_due or self._hands_over(token_id)
        if self._is_due and not (self._calls and self._calls.may_be_in_call):
            self.with_senior, self.turn, self._text, self._token_ids = not self.with_senior, self.turn + 1, "", ()
            self._is_due = False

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
        return self.schedule.name != WHOLE_TURNS and self._ask_own(token_id)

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
        return {"schedule": asdict(self.schedule), "seed": self.seed, "call_marks": self._call_marks, **place}

    @classmethod
    def from_state(cls, state: dict[str, Any], vocabulary: Vocabulary) -> "Baton":
        baton = cls(Schedule(**state["schedule"]), vocabulary, state["seed"], ChatTurn(call_marks=state["call_marks"]))
        baton.position, baton.turn, baton.with_senior = state["at"], state["turn"], state["senior"]
        baton._in_engine = True
        return baton
