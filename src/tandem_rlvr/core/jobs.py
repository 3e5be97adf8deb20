"""Running many small asynchronous jobs, a bounded number at a time, behind a progress bar."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


async def run_all(
    job: Callable[[Item], Awaitable[None]],
    items: Iterable[Item],
    name: str,
    total: int,
    done: int = 0,
    *,
    at_once: int,
    quiet: bool = False,
) -> None:
    """The first failure cancels the rest and is raised as it is."""
    waiting = iter(items)
    interval = 0.2 if sys.stderr.isatty() else 30
    with tqdm(desc=name, total=total, initial=done, mininterval=interval, smoothing=0, disable=quiet) as bar:

        async def work() -> None:
            for item in waiting:
                await job(item)
                bar.update()

        workers = [asyncio.create_task(work()) for _ in range(at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
