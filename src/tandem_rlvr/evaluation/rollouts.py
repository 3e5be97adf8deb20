"""`tandem rollout`: write graded team rollouts to a file, and show a few."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.text import Text

from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.plan import seeded_for_test
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.journal import Key
from tandem_rlvr.sampling.cast import Cast, Seeds
from tandem_rlvr.sampling.graded import plain_answer
from tandem_rlvr.sampling.local import JUNIOR, SENIOR, running_team
from tandem_rlvr.sampling.loop import EpisodeToRun, StartModels, run_episodes
from tandem_rlvr.tasks.environments import launch_check
from tandem_rlvr.tasks.environments.environment import Environment, SeededEnvironment

SHOWN = 3
STYLES = {"senior": "bold cyan", "junior": "yellow", "environment": "green", "prefix": "dim"}


@dataclass(frozen=True)
class RolloutJob:
    senior: Model
    junior: Model
    problems: list[Problem]
    schedule: Schedule
    engine: str
    sampling: Sampling
    samples: int
    seed: int
    environment: Environment | None = None


def write_rollouts(job: RolloutJob, out: Path) -> None:
    responses = asyncio.run(sample_team(job, out.with_name(f"{out.name}.log")))
    records = [record | {"grader": record["status"]} for record in map(Response.record, responses)]
    write_jsonl(out, records)
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for response, record in list(zip(responses, records, strict=True))[:: job.samples][:SHOWN]:
        console.print(
            f"\n{record['problem_id']}: reward {record['reward']:g}, {record['finish_reason']}", style="underline"
        )
        if response.interaction and response.interaction.opening:
            console.print(coloured([{"author": "environment", "text": response.interaction.opening}], console))
        console.print(coloured(response.turns, console))
    share = fmean(by_senior for response in responses for by_senior in response.sampled_mask)
    mean_reward = fmean(record["reward"] for record in records)
    console.print(
        Text.assemble(
            "\n", ("senior", STYLES["senior"]), f" {share:.0%}, ", ("junior", STYLES["junior"]), f" {1 - share:.0%}"
        )
    )
    print(f"Wrote {len(records)} rollouts to {out}; mean reward {mean_reward:.3f}")
    if failed := sum(record["grader"] in ("timeout", "error") for record in records):
        print(f"warning: the grader timed out or failed on {failed} answer(s), which scored 0")


async def sample_team(job: RolloutJob, log: Path) -> list[Response]:
    """Start the job's two models, and return their graded responses to each problem in turn."""
    require_same_token_ids(job.senior, job.junior)
    engine, reason = choose_engine(job.engine, job.schedule, why_not_paired(job.senior, job.junior))
    print(f"schedule {job.schedule}, engine {engine} ({reason})", flush=True)
    prompts = job.senior.prompt_ids([problem.messages for problem in job.problems])
    context = max(map(len, prompts)) + job.sampling.max_tokens
    if job.environment:
        limits = (each.context_tokens for each in (job.senior, job.junior))
        context = min(context + protocol.CONTEXT_TOKENS - protocol.SAMPLING.max_tokens, *limits)
        launch_check.checked(job.environment, job.problems, job.senior, context)
    engines = LocalEngines(log, context)
    start = partial(running_team, engines, job.senior, job.junior, job.schedule, engine, Reward())
    play, where = (
        partial(plain_answer, (SENIOR, JUNIOR)),
        partial(seeded_for_test, job.environment, context_tokens=context),
    )
    return await play_each(job.problems, job.samples, job.sampling, job.seed, play, start, where=where)


async def play_each(
    problems: Sequence[Problem],
    samples: int,
    sampling: Sampling,
    seed: int,
    play: Callable[[Cast], Awaitable[Any]],
    start: StartModels,
    progress: str | None = "rollouts",
    where: Callable[[int, int], SeededEnvironment | None] = lambda seed, idx: None,
) -> list[Any]:
    """Play an episode `samples` times on each problem in turn, and return the outcomes in that order.

    `where` gives the environment, if there is one, for a seed and a problem's position.
    """

    def episode_for(key: Key) -> EpisodeToRun:
        seeds = Seeds.of_one_sample(rollout_seed(seed, 0, str(key[0]), key[1]))
        return EpisodeToRun(problems[key[0]], seeds, sampling, play, environment=where(seed, key[0]))

    keys, outcomes = list(product(range(len(problems)), range(samples))), dict[Key, Any]()
    await run_episodes(keys, episode_for, start, outcomes, progress)
    return [outcomes[key] for key in keys]


def coloured(turns: Iterable[dict[str, str]], console: Console) -> Text:
    """Return the turns coloured by their author. On a terminal without colour, each is labelled instead."""
    text, labelled = Text(), console.color_system is None
    for turn in turns:
        written = "".join(c for c in turn["text"] if c.isprintable() or c in "\n\t")  # no escape codes
        text.append((f"[{turn['author']}]" if labelled else "") + written, STYLES[turn["author"]])
    return text
