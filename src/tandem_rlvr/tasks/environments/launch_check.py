"""Trying an environment before any engine starts, and refusing one that ignores its seed.

GRPO compares the rollouts of a group. If they played different games, their advantages would be noise.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.environments.chat import chat_format
from tandem_rlvr.tasks.environments.environment import Environment
from tandem_rlvr.tasks.environments.session import session_for

SEEDS = 12  # A game with two outcomes that ignores its seed passes once in 4,096 launches.
# A secret shows only in the replies to moves. These follow the opening itself, which often has a move as an example.
MOVES = ("4", "[2]", r"\boxed{6}")
Transcript = list[tuple[str, float, bool]]  # the opening and each observation, with the reward and `done`


def checked(environment: Environment, problems: Sequence[Problem], model: Model, max_prompt: int) -> Environment:
    """Play a few short episodes, each twice, and return the environment. A server gets a hash of what it answered."""
    chat = chat_format(model, environment.tools)
    if environment.tools and not chat.template_knows_tools:
        note(f"the chat template of {model.name} has no place for tools, so a system message describes them.")
    tried = [problems[seed % len(problems)] for seed in range(SEEDS)]
    with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop of its own.
        transcripts = thread.submit(asyncio.run, _agreeing_transcripts(environment, tried)).result()
    openings = [(problem, transcript[0][0]) for problem, transcript in zip(tried, transcripts, strict=True)]
    if any(not (opening or problem.question) for problem, opening in openings):
        raise TandemError(
            f"The environment {environment} returned no text from reset, so the model would be asked nothing. If it "
            "needs problems, name them in TRAIN_FILES, or for an evaluation in BENCHMARKS."
        )
    shortest = min(len(chat.prompt_ids(problem.messages, opening)) for problem, opening in openings)
    if shortest > max_prompt:
        raise TandemError(
            f"With what the environment {environment} adds, the prompts have {shortest} tokens or more, and there is "
            f"room for {max_prompt}. Shorten its text, or in training raise MAX_PROMPT."
        )
    if not environment.url:
        return environment
    digest = sha256_of(transcripts if environment.checks_seed else environment.url)
    if environment.sha256 not in (None, digest):
        raise TandemError(
            f"The server {environment} answers otherwise than it did when the run was launched. To take it as it is "
            "now, name it in RL_ENV."
        )
    return replace(environment, sha256=digest)


async def _agreeing_transcripts(environment: Environment, problems: Sequence[Problem]) -> list[Transcript]:
    """Return each problem's transcript. Its two plays run at once, as a group's do, which shows up shared state."""
    plays = (_played(environment, problem, seed) for seed, problem in enumerate(problems) for _ in range(2))
    transcripts: list[Transcript] = []
    for outcome in await asyncio.gather(*plays, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        transcripts.append(outcome)
    for one, other in zip(transcripts[::2], transcripts[1::2], strict=True) if environment.checks_seed else ():
        if differing := next((pair for pair in zip(one, other, strict=False) if pair[0] != pair[1]), None):
            first, second = ((text[-200:], *rest) for text, *rest in differing)
            raise TandemError(
                f"The environment {environment} ignores its seed, so a group's rollouts would play different games. "
                f"With one seed and the same moves it answered {first}, and then {second}. Draw all that is random "
                "from random.Random(seed). If only a detail such as a time differs, set RL_ENV_CHECK_SEED=false."
            )
    return transcripts[::2]


async def _played(environment: Environment, problem: Problem, seed: int) -> Transcript:
    async with session_for(environment, problem, seed) as session:
        transcript = [(session.opening, 0.0, False)]
        moves = () if environment.tools else (session.opening or problem.question, *MOVES)
        for place in range(len(moves)):
            reply = await session.step(moves[(seed + place) % len(moves)])  # A game may end at the first bad move.
            transcript.append((reply.observation[:10_000], reply.reward, reply.done))
            if reply.done:
                break
    return transcript
