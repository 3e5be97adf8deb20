"""The three ways to write a response: alone, by relay between two engines, or in one engine that holds both."""

from dataclasses import dataclass, replace

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.seeds import request_seed
from tandem_rlvr.core.writing.generation import Request, Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.schedules import Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary

# Keys of a request's extra_args. Each holds a baton.
ONE_TURN = "tandem_turn"  # stop when the other model is next
BOTH_MODELS = "tandem_pair"  # choose the model for each token
SENIOR_BODY, JUNIOR_BODY = 0, 1


@dataclass
class Solo:
    engines: Replicas
    by_senior: bool = True

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        request = Request(prompt_ids, sampling, request_seed(seed, 0))
        async with self.engines.reserve(prompt_ids, sampling.max_tokens, wait_for_room=False) as engine:
            completion = await engine.generate(request)
        if JUNIOR_BODY in (completion.bodies or ()):
            raise TandemError("The junior wrote part of a response that was the senior's alone.")
        rollout = Rollout(prompt_ids, seed)
        rollout.append(request, completion, [int(self.by_senior)] * len(completion.token_ids))
        return rollout


@dataclass
class Relay:
    seniors: Replicas
    juniors: Replicas
    schedule: Schedule
    vocabulary: Vocabulary
    max_turns: int | None = None

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        rollout = Rollout(prompt_ids, seed)
        baton = Baton(self.schedule, self.vocabulary, seed)
        turns = 0
        async with (
            self.seniors.reserve(prompt_ids, sampling.max_tokens, wait_for_room=True) as senior,
            self.juniors.reserve(prompt_ids, sampling.max_tokens, wait_for_room=True) as junior,
        ):
            while rollout.finish_reason != "stop" and baton.position < sampling.max_tokens:
                if turns == self.max_turns:
                    rollout.finish_reason = "rounds"
                    break
                by_senior = baton.with_senior
                request = Request(
                    prompt_ids + rollout.token_ids,
                    replace(sampling, max_tokens=sampling.max_tokens - baton.position),
                    request_seed(seed, baton.position),
                    {ONE_TURN: baton.to_state()},
                )
                turn = await (senior if by_senior else junior).generate(request)
                written = [int(by_senior)] * len(turn.token_ids)
                _require_schedule_kept(written, baton.follow(turn.token_ids))
                if not written or (turn.finish_reason == "turn" and baton.with_senior == by_senior):
                    raise TandemError("An engine ended a turn before the schedule did.")
                rollout.append(request, turn, written)
                turns += 1
        return rollout


@dataclass
class Paired:
    engines: Replicas
    schedule: Schedule
    vocabulary: Vocabulary

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        baton = Baton(self.schedule, self.vocabulary, seed)
        request = Request(prompt_ids, sampling, request_seed(seed, 0), {BOTH_MODELS: baton.to_state()})
        async with self.engines.reserve(prompt_ids, sampling.max_tokens, wait_for_room=False) as engine:
            completion = await engine.generate(request)
        if completion.bodies is None:
            raise TandemError("The engine sent no record of who wrote each token, so it holds no junior.")
        written = [int(body == SENIOR_BODY) for body in completion.bodies]
        _require_schedule_kept(written, baton.follow(completion.token_ids))
        rollout = Rollout(prompt_ids, seed)
        rollout.append(request, completion, written)
        return rollout


def _require_schedule_kept(written: list[int], scheduled: list[int]) -> None:
    if written != scheduled:
        raise TandemError(
            "A model wrote a token that the schedule gave to the other, so the engine runs without tandem's "
            "scheduler or worker. Check it with: tandem smoke"
        )
