"""Who writes the next token: a pure function of the rollout's seed and its response so far."""

from dataclasses import asdict, dataclass
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.core.writing.vocabulary import Vocabulary

SCHEDULES = ("paragraph", "word", "bernoulli", "chunk")


@dataclass(frozen=True)
class Schedule:
    name: str = "paragraph"
    senior_probability: float = 0.5  # word and bernoulli
    max_gap_tokens: int = 32  # word: the longest stretch without a draw
    chunk_size: int = 1  # chunk

    def __post_init__(self) -> None:
        if self.name not in SCHEDULES:
            raise TandemError(f"Unknown schedule {self.name!r}. Choose from: {', '.join(SCHEDULES)}.")
        if not 0 <= self.senior_probability <= 1:
            raise TandemError(f"The senior's probability must be from 0 to 1, not {self.senior_probability}.")
        if min(self.max_gap_tokens, self.chunk_size) < 1:
            raise TandemError("The longest gap between draws and the chunk size must be 1 or more.")

    @property
    def is_random(self) -> bool:
        return self.name in ("word", "bernoulli")

    @property
    def idle_fields(self) -> list[str]:
        """Those that this schedule does not read."""
        reads = {
            "senior_probability": self.is_random,
            "max_gap_tokens": self.name == "word",
            "chunk_size": self.name == "chunk",
        }
        return [name for name in reads if not reads[name]]

    @property
    def has_short_turns(self) -> bool:
        return self.is_random or (self.name == "chunk" and self.chunk_size < 16)

    def __str__(self) -> str:
        return {
            "paragraph": "paragraph",
            "word": f"word (p {self.senior_probability}, K {self.max_gap_tokens})",
            "bernoulli": f"bernoulli (p {self.senior_probability})",
            "chunk": f"chunk ({self.chunk_size} tokens)",
        }[self.name]


class Baton:
    """Follows one response token by token. `with_senior` says whether the senior writes the next one."""

    def __init__(self, schedule: Schedule, vocabulary: Vocabulary, seed: int) -> None:
        self.schedule, self.vocabulary, self.seed = schedule, vocabulary, seed
        self.position = 0
        self.with_senior = self._draw() if schedule.is_random else True
        self._tokens_since_draw = 0
        self._last_character = ""  # of this turn's text

    def advance(self, token_id: int) -> None:
        self.position += 1
        match self.schedule.name:
            case "paragraph":
                text = self._last_character + self.vocabulary.text(token_id)
                self._last_character = text[-1:]
                if "\n\n" in text:
                    self.with_senior, self._last_character = not self.with_senior, ""
            case "word":
                self._tokens_since_draw += 1
                if token_id in self.vocabulary.word_starts or self._tokens_since_draw == self.schedule.max_gap_tokens:
                    self.with_senior, self._tokens_since_draw = self._draw(), 0
            case "bernoulli":
                self.with_senior = self._draw()
            case "chunk":
                self.with_senior = self.position // self.schedule.chunk_size % 2 == 0

    def follow(self, token_ids: list[int]) -> list[int]:
        """Advance over the tokens, and return 1 for each that was the senior's to write, else 0."""
        mask = []
        for token_id in token_ids:
            mask.append(int(self.with_senior))
            self.advance(token_id)
        return mask

    def _draw(self) -> bool:
        return uniform("author", self.seed, self.position) < self.schedule.senior_probability

    def to_state(self) -> dict[str, Any]:
        """Plain data from which an engine can follow on. Valid between turns, where no other state is held."""
        return {"schedule": asdict(self.schedule), "seed": self.seed, "at": self.position, "senior": self.with_senior}

    @classmethod
    def from_state(cls, state: dict[str, Any], vocabulary: Vocabulary) -> "Baton":
        baton = cls(Schedule(**state["schedule"]), vocabulary, state["seed"])
        baton.position, baton.with_senior = state["at"], state["senior"]
        return baton
