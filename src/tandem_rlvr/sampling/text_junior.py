"""A local junior whose token ids are not the senior's, and which therefore reads and writes text."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.thinking import COMMON_MARKS
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.text_relay import Reply
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.models.model import Model

OWN_TOKENS_ROOM = 4  # times the senior's longest text, as a junior may need more tokens for the same
KEPT_PIECES = 64


def context_for(junior: Model, seniors_tokens: int) -> int:
    """Return the context that such a junior is given, for texts of so many of the senior's tokens."""
    return min(OWN_TOKENS_ROOM * seniors_tokens, junior.context_tokens)


@dataclass
class OwnTokens:
    model: Model
    engines: Replicas
    context_tokens: int
    is_strict: bool = True  # as a Vocabulary is

    def __post_init__(self) -> None:
        self._vocabulary = Vocabulary(self.model.tokenizer, self.is_strict)
        # What it last wrote, in its own ids, by which training checks its engine.
        self.latest: deque[Rollout] = deque(maxlen=KEPT_PIECES)

    async def carry_on(self, messages: Messages, text: str, sampling: Sampling, seed: int) -> Reply:
        (prompt,) = self.model.prompt_ids([messages])
        written = self._vocabulary.ids(text.removeprefix(self.model.text([])))  # its template may open the thoughts
        room = self.context_tokens - len(prompt) - len(written)
        if room < 1:
            raise TandemError(
                f"A response outgrew the {self.context_tokens} tokens of {self.model.name}. Lower the token budget."
            )
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, room))
        # Every piece of one chat goes to the same engine, whose cache holds the text so far.
        writer = Alone(self.engines, by_senior=False, replica=hash(tuple(prompt)))
        self.latest.append(turn := await writer.write(prompt + written, sampling, seed))
        return Reply(self._vocabulary.text_of(turn.token_ids), turn.finish_reason == "stop")


@dataclass
class OnlyInTurns:
    """Stands in a cast for such a junior by itself, where it would have to read or write the senior's ids."""

    name: str

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise TandemError(
            f"The junior {self.name} has another tokenizer than the senior, so it can only take turns. This recipe "
            "also has it write alone or score. Choose a junior with the senior's tokenizer."
        )

    write = score = for_chat = _refuse


def require_same_thinking(senior: Model, junior: Model) -> None:
    """Raise TandemError unless a junior that is sent text would recognise the senior's thinking after its own
    template.
    """
    ours, theirs = senior.decoder, junior.decoder
    if theirs.opening and not ours.opening:
        raise TandemError(
            f"The chat template of {junior.name} opens a thought, and that of {senior.name} does not, so the junior "
            "would take the whole answer for thinking. Choose a junior whose template opens none."
        )
    is_plain = all(each.marks.items() <= COMMON_MARKS.items() and not each.has_special_marks for each in (ours, theirs))
    are_shared = not theirs.marks or bool(ours.marks.keys() & theirs.marks.keys())
    if (senior.thinking or ours.opening) and not (is_plain and are_shared):
        raise TandemError(
            f"{senior.name} and {junior.name} mark their thinking differently, or with special tokens, which text "
            "cannot carry from one to the other. Choose a junior with the senior's tokenizer, or set THINKING=0."
        )
