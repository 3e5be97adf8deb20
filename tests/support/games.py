"""Environments and tools for tests, and a scripted player."""

import asyncio
import os
import random
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tandem_rlvr import MalformedCall
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.schedules import ONLY_TURN
from tandem_rlvr.data.sets import from_environment
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Member, RunningModels, Seeds
from tandem_rlvr.sampling.loop import EpisodeToRun
from tandem_rlvr.tasks.environments.environment import Environment

(GAME,) = from_environment.problems("test", 1)


class Parity:
    """A game for tiny random models. Each of three turns pays if its length has the parity that is asked for."""

    def reset(self, problem, seed):
        self.draws, self.turns = random.Random(seed), 0
        return self.ask()

    def ask(self):
        self.wanted = self.draws.randrange(2)
        return f"so {self.wanted}?"

    def step(self, text):
        self.turns += 1
        reward = (len(text) % 2 == self.wanted) / 2
        return self.ask(), reward, self.turns == 3


class Marked(Parity):
    action_marks = ("a", "?")


class FailsOnSome(Parity):
    """Raises in the groups of one problem, once the launch's check is over."""

    def reset(self, problem, seed):
        self.fails = seed > 100 and problem.columns.get("fails")
        return super().reset(problem, seed)

    def step(self, text):
        if self.fails:
            raise KeyError("no such move")
        return super().step(text)


class HoldsFiles(Parity):
    """Has a file in the folder HELD for as long as it is open, and is slow once the launch's check is over."""

    def reset(self, problem, seed):
        self.file, self.seconds = Path(os.environ["HELD"], str(id(self))), 2 * (seed > 100)
        self.file.write_text(str(self.seconds))
        return super().reset(problem, seed)

    def step(self, text):
        time.sleep(self.seconds)
        return super().step(text)

    def close(self):
        self.file.unlink()


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def shout(text: str, case: Literal["upper", "lower"] = "upper") -> str:
    """Repeat a text."""
    if not text:
        raise MalformedCall("There is nothing to repeat.")
    return getattr(text, case)()


tools = [add, shout]


def answering(reply, opening="Go.", seconds=0, **limits):
    """Return an environment whose `step` returns `reply(text)`, and the list of its instances."""
    instances = []

    class Answering:
        is_closed = False

        def reset(self, problem, seed):
            instances.append(self)
            self.seed = seed
            return opening

        def step(self, text):
            time.sleep(seconds)
            return reply(text)

        def close(self):
            self.is_closed = True

    return Environment("Answering", Answering, **limits), instances


@dataclass
class Player:
    """Writes `script(number of the turn, text so far)` in each turn."""

    model: object
    script: object
    prompts: list = field(default_factory=list)

    async def write(self, prompt_ids, sampling, seed, turn=ONLY_TURN):
        self.prompts.append(prompt_ids)
        tokenizer = self.model.tokenizer
        text = (
            self.script[turn.number]
            if isinstance(self.script, list)
            else self.script(turn.number, tokenizer.decode(prompt_ids))
        )
        whole = tokenizer.encode(text + tokenizer.eos_token, add_special_tokens=False)
        ids = whole[: sampling.max_tokens]
        await asyncio.sleep(0)
        return Rollout(prompt_ids, seed, ids, [1] * len(ids), [-1.0] * len(ids), "stop" if ids == whole else "length")

    @asynccontextmanager
    async def for_chat(self, prompt_ids, max_tokens, seed):
        yield self


async def playing(environment, player, problem=GAME, budget=2000, seed=0, **how):
    async def play(cast):
        responses = await cast.write("player", **how)
        await cast.grade(responses)
        return responses

    models = RunningModels({"player": Member(player.model, player)}, Reward())
    where, sampling = environment.seeded(seed), Sampling(1.0, max_tokens=budget)
    return await EpisodeToRun(problem, Seeds.of_one_sample(0), sampling, play, environment=where).outcome(models)


def play(environment, model, script, *arguments, **how):
    """Return the graded responses of a scripted player."""
    return asyncio.run(playing(environment, Player(model, script), *arguments, **how))
