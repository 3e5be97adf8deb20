"""Writing a response in token ids: alone, by relay between two engines, or in one engine that holds both."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.seeds import derive_seed, request_seed, turn_seed
from tandem_rlvr.core.writing.generation import Engine, Request, Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ONLY_TURN, WHOLE_TURNS, Baton, ChatTurn, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary

# Keys of a request's extra_args. Each holds a baton.
ONE_TURN = "tandem_turn"  # stop when the other model is next
BOTH_MODELS = "tandem_pair"  # choose the model for each token
SENIOR_BODY, JUNIOR_BODY = 0, 1


@dataclass
class Alone:
    """One model writes the whole response."""

    engines: Replicas
    by_senior: bool = True
    replica: int | None = None  # by default the one with the most room

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        request = Request(prompt_ids, sampling, request_seed(turn_seed(seed, turn.number), 0))
        async with self.engines.reserve(
            prompt_ids, sampling.max_tokens, wait_for_room=False, on=self.replica
        ) as engine:
            completion = await engine.generate(request)
        if JUNIOR_BODY in (completion.bodies or ()):
            raise TandemError("The junior wrote part of a response that was the senior's alone.")
        rollout = Rollout(prompt_ids, seed, replica=self.engines.position_of(engine))
        rollout.append(request, completion, [int(self.by_senior)] * len(completion.token_ids))
        return rollout

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.engines.reserve(prompt_ids, max_tokens, wait_for_room=False, on=self.replica) as engine:
            yield replace(self, engines=Replicas([engine]))

    async def score(self, prompt_ids: list[int], token_ids: list[int], seed: int) -> list[float]:
        return await _scored(self.engines, prompt_ids, token_ids, SENIOR_BODY)


@dataclass
class PairedJunior:
    """The junior of a paired engine writes the whole response."""

    engines: Replicas
    vocabulary: Vocabulary

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        never_the_senior = Schedule("bernoulli", senior_probability=0)
        return await Paired(self.engines, never_the_senior, self.vocabulary).write(prompt_ids, sampling, seed, turn)

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.engines.reserve(prompt_ids, max_tokens, wait_for_room=False) as engine:
            yield replace(self, engines=Replicas([engine]))

    async def score(self, prompt_ids: list[int], token_ids: list[int], seed: int) -> list[float]:
        return await _scored(self.engines, prompt_ids, token_ids, JUNIOR_BODY)


async def _scored(engines: Replicas, prompt_ids: list[int], token_ids: list[int], body: int) -> list[float]:
    async with engines.reserve(prompt_ids, len(token_ids), wait_for_room=False) as engine:
        return await engine.score(prompt_ids, token_ids, body)


@dataclass
class Relay:
    """Two models take turns, each in an engine of its own, with one request for each turn."""

    seniors: Replicas
    juniors: Replicas
    schedule: Schedule
    vocabulary: Vocabulary
    max_turns: int | None = None

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        seed = turn_seed(seed, turn.number)
        rollout, baton = Rollout(prompt_ids, seed), Baton(self.schedule, self.vocabulary, seed, turn)
        async with (
            self.seniors.reserve(prompt_ids, sampling.max_tokens, wait_for_room=True) as senior,
            self.juniors.reserve(prompt_ids, sampling.max_tokens, wait_for_room=True) as junior,
        ):
            while goes_on(rollout, baton, sampling, self.max_turns):
                await take_turn(senior if baton.with_senior else junior, rollout, baton, sampling)
        return rollout

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        # Under whole turns an evicted chat is recomputed only once a turn, which is better than waiting for others.
        waits = self.schedule.name != WHOLE_TURNS
        async with (
            self.seniors.reserve(prompt_ids, max_tokens, wait_for_room=waits) as senior,
            self.juniors.reserve(prompt_ids, max_tokens, wait_for_room=waits) as junior,
        ):
            yield replace(self, seniors=Replicas([senior]), juniors=Replicas([junior]))


def goes_on(rollout: Rollout, baton: Baton, sampling: Sampling, max_turns: int | None) -> bool:
    if rollout.finish_reason == "stop" or baton.position >= sampling.max_tokens:
        return False
    if baton.turn == max_turns:
        rollout.finish_reason = "rounds"
    return baton.turn != max_turns


async def take_turn(engine: Engine, rollout: Rollout, baton: Baton, sampling: Sampling) -> None:
    by_senior = baton.with_senior
    request = Request(
        rollout.prompt_ids + rollout.token_ids,
        replace(sampling, max_tokens=sampling.max_tokens - baton.position),
        request_seed(rollout.seed, baton.position),
        {ONE_TURN: baton.to_state()},
    )
    turn = await engine.generate(request)
    written = [int(by_senior)] * len(turn.token_ids)
    _require_schedule_kept(written, baton, turn.token_ids)
    if not written or (turn.finish_reason == "turn" and baton.with_senior == by_senior):
        raise _disagreement(baton, "An engine ended a turn before the schedule did.")
    rollout.append(request, turn, written)


@dataclass
class Paired:
    """Two models take turns inside one engine that holds both, with one request for the whole response."""

    engines: Replicas
    schedule: Schedule
    vocabulary: Vocabulary

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        seed = turn_seed(seed, turn.number)
        baton = Baton(self.schedule, self.vocabulary, seed, turn)
        request = Request(prompt_ids, sampling, request_seed(seed, 0), {BOTH_MODELS: baton.to_state()})
        async with self.engines.reserve(prompt_ids, sampling.max_tokens, wait_for_room=False) as engine:
            completion = await engine.generate(request)
        if completion.bodies is None:
            raise TandemError("The engine sent no record of who wrote each token, so it holds no junior.")
        written = [int(body == SENIOR_BODY) for body in completion.bodies]
        _require_schedule_kept(written, baton, completion.token_ids)
        rollout = Rollout(prompt_ids, seed)
        rollout.append(request, completion, written)
        return rollout

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.engines.reserve(prompt_ids, max_tokens, wait_for_room=False) as engine:
            yield replace(self, engines=Replicas([engine]))


@dataclass
class Pool:
    """Holds a writer for each of several juniors. Every rollout draws one of them by its seed."""

    writers: Sequence[Any]

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        drawn = self._drawn_by(seed)
        return replace(await self.writers[drawn].write(prompt_ids, sampling, seed, turn), junior=drawn + 1)

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        drawn = self._drawn_by(seed)
        async with self.writers[drawn].for_chat(prompt_ids, max_tokens, seed) as writer:
            yield Pool([*self.writers[:drawn], writer, *self.writers[drawn + 1 :]])

    async def score(self, prompt_ids: list[int], token_ids: list[int], seed: int) -> list[float]:
        return await self.writers[self._drawn_by(seed)].score(prompt_ids, token_ids, seed)

    def _drawn_by(self, seed: int) -> int:
        return derive_seed("junior", seed) % len(self.writers)


def _require_schedule_kept(written: list[int], baton: Baton, token_ids: list[int]) -> None:
    if written != baton.follow(token_ids):
        raise _disagreement(
            baton,
            "A model wrote a token that the schedule gave to the other, so the engine runs without tandem's "
            "scheduler or worker. Check it with: tandem smoke",
        )


def _disagreement(baton: Baton, otherwise: str) -> TandemError:
    return TandemError(
        f"The schedule {baton.schedule} answered one way in the engine and another when it was checked. It must depend "
        "on its argument alone; for chance, use turn.draw."
        if baton.schedule.sha256
        else otherwise
    )
