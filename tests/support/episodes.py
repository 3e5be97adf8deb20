"""Made-up responses and writers, for the logic that follows sampling."""

import asyncio
import re

from tandem_rlvr import Grade, Response, Row
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels
from tandem_rlvr.sampling.episodes import Episode
from tandem_rlvr.tasks.math import task as math

PROBLEM = math.problem("s", 0, math.prompt("1?"), "1")


def response(text="x", mask=(1,), grade=None, problem=PROBLEM, seed=0, **more):
    """A token's id is its place."""
    tokens = list(range(len(mask)))
    made = Response([7, 8], seed, tokens, list(mask), [0.0] * len(mask), problem=problem, text=text, **more)
    made.grade, made.context_tokens = grade or Grade(0.0, False), 1
    return made


def row(reward=0.0, mask=(1,), weights=None):
    return Row(response(mask=mask), reward, weights=weights)


def episode(*rows):
    return Episode([each.response for each in rows], rows, {"group": rows})


class Letters:
    """A tokenizer whose tokens are characters."""

    vocabulary_hash, token_count, end_of_text_ids = "letters", 0x110000, frozenset([0])
    stop_strings = ()

    def prompt_ids(self, chats):
        return [[ord(c) for message in chat for c in message["content"]] for chat in chats]

    def pieces(self, token_ids):
        return list(map(chr, token_ids))

    def text(self, token_ids):
        return "".join(self.pieces(token_ids))


LETTERS = Letters()


class SeedWriter:
    """Writes its seed's last digits, after a wait that `delay` gives for the seed."""

    def __init__(self, mask=(1, 0, 1), delay=lambda seed: 0):
        self.mask, self.delay = list(mask), delay

    async def write(self, prompt_ids, sampling, seed, turn=None):
        for _ in range(self.delay(seed)):
            await asyncio.sleep(0)
        return Rollout(prompt_ids, seed, list(map(ord, str(seed)[-3:])), self.mask, [0.0] * 3, context_tokens=1)

    async def score(self, prompt_ids, token_ids, seed):
        return [-token - self.mask[0] for token in token_ids]


def played(episode, settings=None, judge=None, **writers):
    """Return the coroutine that plays an `EpisodeToRun` with these writers, by role, all in `Letters`."""
    limits = (settings.data.max_prompt_length, settings.data.max_response_length) if settings else ()
    members = {role: Member(LETTERS, writer, "trained", *limits) for role, writer in writers.items()}
    models = RunningModels(members, judge or Reward(), settings=settings)
    return episode.play(Cast(models, episode.problem, episode.seeds, episode.sampling, episode.trains))


def examples_in(page):
    """The Python blocks of a page of the docs."""
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.S)
