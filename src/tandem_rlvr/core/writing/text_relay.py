"""A relay with a junior that reads and writes text. Its text is counted, and cut into turns, in the senior's tokens."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.seeds import request_seed, turn_seed
from tandem_rlvr.core.writing.generation import Sampling, stop_strings_of
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ONLY_TURN, Baton, ChatTurn, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import goes_on, take_turn

# Such a junior cannot be stopped at a turn's end, so it is asked for pieces that double, and the excess is dropped.
FIRST_PIECE, FIRST_SHORT_PIECE = 64, 8


@dataclass(frozen=True)
class Reply:
    text: str
    ends_response: bool


class TextWriter(Protocol):
    async def carry_on(self, messages: Messages, text: str, sampling: Sampling, seed: int) -> Reply:
        """Return the continuation of `text`, which is a half-written answer to the chat."""


@dataclass
class TextRelay:
    seniors: Replicas
    junior: TextWriter
    schedule: Schedule
    vocabulary: Vocabulary
    decode: Callable[[list[int]], str]
    max_turns: int | None = None
    end_of_text_id: int | None = (
        None  # If given, it is added where the junior ends a response, which is then never empty.
    )

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        if turn.messages is None:
            raise TandemError("A junior that is sent text cannot take turns after a prefix of token ids.")
        seed, chat = turn_seed(seed, turn.number), turn.messages
        rollout, baton = Rollout(prompt_ids, seed), Baton(self.schedule, self.vocabulary, seed, turn)
        async with self.seniors.reserve(prompt_ids, sampling.max_tokens, wait_for_room=True) as senior:
            while goes_on(rollout, baton, sampling, self.max_turns):
                if baton.with_senior:
                    await take_turn(senior, rollout, baton, sampling)
                elif not await self._juniors_turn(chat, rollout, baton, sampling):
                    break
        return rollout

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.seniors.reserve(prompt_ids, max_tokens, wait_for_room=True) as senior:
            yield replace(self, seniors=Replicas([senior]))

    async def _juniors_turn(self, chat: Messages, rollout: Rollout, baton: Baton, sampling: Sampling) -> bool:
        """Have the junior write one turn, and return whether the senior writes next."""
        piece = FIRST_SHORT_PIECE if self.schedule.has_short_turns else FIRST_PIECE
        stop_strings = stop_strings_of(sampling)
        while room := sampling.max_tokens - baton.position:
            reply = await self.junior.carry_on(
                chat,
                self.decode(rollout.token_ids),
                replace(sampling, max_tokens=min(piece, room)),
                request_seed(rollout.seed, baton.position),
            )
            ids = self.vocabulary.ids(
                reply.text if reply.ends_response else reply.text.rstrip("\ufffd")
            )  # half a character
            for token_id in ids[:room]:
                _append_juniors(rollout, token_id)
                baton.advance(token_id)
                if stop_strings and self.vocabulary.completes_any(stop_strings, rollout.token_ids):
                    rollout.finish_reason = "stop"
                    return False
                if baton.with_senior:
                    return True
            if reply.ends_response and len(ids) <= room:
                rollout.finish_reason = "stop"
                if self.end_of_text_id is not None and len(ids) < room:
                    _append_juniors(rollout, self.end_of_text_id)
                break
            if not ids and piece >= room:  # the rest of the budget went on tokens that are no text
                break
            piece *= 2
        return False


def _append_juniors(rollout: Rollout, token_id: int) -> None:
    """Add a token of the junior's text. The junior did not sample that id, so it has no log-probability."""
    rollout.token_ids.append(token_id)
    rollout.senior_mask.append(0)
    rollout.logprobs.append(0.0)
