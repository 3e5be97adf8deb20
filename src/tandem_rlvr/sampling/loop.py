"""The one loop that runs episodes. Training, validation, building data and every evaluation go through it."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from tandem_rlvr.core.errors import EnvironmentFault
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.runs.journal import Key
from tandem_rlvr.sampling.cast import Cast, RunningModels, Seeds
from tandem_rlvr.tasks.environments.environment import SeededEnvironment

Item = TypeVar("Item")
StartModels = Callable[[], AbstractAsyncContextManager[RunningModels]]


@dataclass(frozen=True)
class EpisodeToRun:
    """One episode: what its cast is made of, and the function that plays it and returns its outcome."""

    problem: Problem
    seeds: Seeds
    sampling: Sampling
    play: Callable[[Cast], Awaitable[Any]]
    trains: str | None = None
    environment: SeededEnvironment | None = None
    on_fault: Callable[[EnvironmentFault], Any] | None = None  # gives the outcome then. By default the fault is raised

    async def outcome(self, models: RunningModels) -> Any:
        cast = Cast(models, self.problem, self.seeds, self.sampling, self.trains, self.environment)
        try:
            with suppress(EnvironmentFault):  # The cast raises it again, even if a recipe has caught it.
                outcome = await self.play(cast)
            await cast.settle()
        except EnvironmentFault as fault:
            if not self.on_fault:
                raise
            return self.on_fault(fault)
        finally:
            await cast.stop()
        return outcome


class Outcomes(Protocol):
    """Where the loop keeps what each episode returned. A `Journal` keeps it on disk, and a dict in memory."""

    def __contains__(self, key: Key, /) -> bool: ...

    def __setitem__(self, key: Key, outcome: Any, /) -> None: ...


def already_running(models: RunningModels) -> StartModels:
    """Return what `run_episodes` needs to use models whose engines are up, and to leave them so."""
    return lambda: nullcontext(models)


async def run_episodes(
    keys: Sequence[Key],
    episode_for: Callable[[Key], EpisodeToRun],
    start_models: StartModels,
    outcomes: Outcomes,
    progress: str | None = None,
) -> None:
    """Run the episode of each key that `outcomes` lacks, and add its outcome as soon as it ends.

    So work that was interrupted resumes when it is given the same journal, and no engine starts if nothing is missing.
    `episode_for` is called in the order of the keys. `progress` is the title of a progress bar, if one is wanted.
    """
    missing = [key for key in keys if key not in outcomes]
    done = len(keys) - len(missing)
    if done and progress:
        print(
            f"{progress}: {f'resuming with {done} of' if missing else 'found all'} {len(keys)} samples saved",
            flush=True,
        )
    if not missing:
        return
    async with start_models() as models:
        at_once = min(len(missing), models.episodes_at_once or len(missing))
        is_quiet = not progress or models.episodes_at_once == 1  # A person may be typing at the terminal.
        interval = 0.2 if sys.stderr.isatty() else 30
        with tqdm(
            desc=progress, total=len(keys), initial=done, mininterval=interval, smoothing=0, disable=is_quiet
        ) as bar:

            async def run(key: Key) -> None:
                outcomes[key] = await episode_for(key).outcome(models)
                bar.update()

            await for_each(run, missing, at_once)


async def for_each(job: Callable[[Item], Awaitable[None]], items: Iterable[Item], at_once: int) -> None:
    """Run a job on each item, so many at a time. The first failure cancels the rest, and is raised as it is."""
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            await job(item)

    tasks = [asyncio.create_task(work()) for _ in range(at_once)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
