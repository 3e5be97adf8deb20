"""A rollout of four turns in an instant environment, against one turn in which the models write as many tokens."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.summary import interleaved
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ONLY_TURN, ChatTurn
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels, Seeds
from tandem_rlvr.sampling.loop import EpisodeToRun, already_running, run_episodes
from tandem_rlvr.tasks.environments.environment import Environment

TURNS = 4
# With the template's end-of-turn token left out, the model goes on with its diary and never ends a turn itself. The
# observation is about as long as a one-word reply in ChatML's frame.
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}"
OBSERVATION = "\n\nDay 9: We walked for 3 hours along the"


class Instant:
    def reset(self, problem: Problem, seed: int) -> None:
        return None

    def step(self, text: str) -> tuple[str, float, bool]:
        return OBSERVATION, 0.0, False


@dataclass
class EqualTurns:
    """Ends each of a writer's turns after the same number of tokens."""

    writer: Any
    tokens: int

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        rollout = await self.writer.write(prompt_ids, replace(sampling, max_tokens=self.tokens), seed, turn)
        return replace(rollout, finish_reason="stop")

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.writer.for_chat(prompt_ids, max_tokens, seed) as writer:
            yield replace(self, writer=writer)


class WithoutTurnEnds(Model):
    """A model for which every token may end a turn, so that no end-of-turn token is put after one."""

    @property
    def end_of_text_ids(self) -> Any:
        return AnyToken({self.tokenizer.eos_token_id})


class AnyToken(set[int]):
    def __contains__(self, token: object) -> bool:
        return True


async def time_turns(
    writers: Mapping[str, Writer],
    model: Model,
    prompts: list[list[int]],
    tokens: int,
    repeats: int,
    empty_caches: Callable[[], Awaitable[Any]],
) -> dict[str, list[float]]:
    """Return the seconds of the cases NAME_1_turn and NAME_4_turns, for the writer of each name."""
    chat_model = WithoutTurnEnds(model.name, model.folder, template=TEMPLATE)
    texts = [model.tokenizer.decode(ids) for ids in prompts]
    problems = [
        Problem("", 0, [{"role": "user", "content": text}], None, text, task=ENVIRONMENT_TASK) for text in texts
    ]
    cases = {f"{name}_1_turn": (writer, 1) for name, writer in writers.items()}
    cases |= {f"{name}_{TURNS}_turns": (writer, TURNS) for name, writer in writers.items()}
    seconds = defaultdict(list)
    for _, case in interleaved(sorted(cases), repeats):
        await empty_caches()
        began = time.perf_counter()
        await _play(*cases[case], chat_model, problems, tokens // TURNS * TURNS)
        seconds[case].append(time.perf_counter() - began)
        print(f"{case}: {seconds[case][-1]:.1f} s", flush=True)
    return seconds


async def _play(writer: Writer, turns: int, model: Model, problems: list[Problem], tokens: int) -> None:
    """Write a response to each problem through the episode loop. One of a single turn has no environment."""
    in_turns: Any = EqualTurns(writer, tokens // turns)
    models = RunningModels({"writer": Member(model, in_turns)}, Reward())
    where = Environment("Instant", Instant, max_turns=turns).seeded() if turns > 1 else None

    async def play(cast: Cast) -> Response:
        (response,) = await cast.write("writer")
        if len(response.sampled_mask) != tokens:
            raise TandemError("The model ended a text early, so the cases would not do equal work. Lower --tokens.")
        return response

    def episode_for(key: tuple[int, int]) -> EpisodeToRun:
        greedy = Sampling(0.0, max_tokens=tokens + TURNS * len(OBSERVATION))  # No token is shorter than a letter.
        return EpisodeToRun(problems[key[0]], Seeds.of_one_sample(key[0]), greedy, play, environment=where)

    await run_episodes([(each, 0) for each in range(len(problems))], episode_for, already_running(models), {})
