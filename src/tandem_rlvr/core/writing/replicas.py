"""Sharing out one model's engines among rollouts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from tandem_rlvr.core.writing.generation import Engine

# Slack for partly filled blocks, and for finished rollouts' blocks that are still ahead in the eviction order.
USABLE_CACHE_SHARE = 0.85


class Replicas:
    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines = list(engines)
        self._reserved = [0] * len(engines)
        self._prompts: list[Counter[tuple[int, ...]]] = [Counter() for _ in engines]  # of each one's live rollouts
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    def position_of(self, engine: Engine) -> int:
        return next(position for position, each in enumerate(self.engines) if each is engine)

    @asynccontextmanager
    async def reserve(
        self, prompt_ids: list[int], max_tokens: int, wait_for_room: bool, on: int | None = None
    ) -> AsyncIterator[Engine]:
        """Keep a rollout on the replica at `on`, else on the one that it leaves the most room on.

        Between its turns a relay rollout lives only in the prefix cache, where the engine does not protect it, and one
        that is evicted is recomputed at every handoff. So a relay waits until its longest possible text fits.
        """
        prompt = tuple(prompt_ids)

        def cost(index: int) -> int:
            """Return the tokens that the rollout would add to a replica's cache, which holds a shared prompt
            only once.
            """
            return max_tokens + (0 if prompt in self._prompts[index] else len(prompt))

        def room_left(index: int) -> float:
            return self.engines[index].cache_tokens * USABLE_CACHE_SHARE - self._reserved[index] - cost(index)

        async with self._queue:
            while True:
                index = max(range(len(self.engines)), key=room_left) if on is None else on % len(self.engines)
                if not wait_for_room or room_left(index) >= 0 or not self._reserved[index]:
                    break
                self._released.clear()
                await self._released.wait()
            self._reserved[index] += cost(index)
            self._prompts[index][prompt] += 1
        try:
            yield self.engines[index]
        finally:
            self._prompts[index][prompt] -= 1
            if not self._prompts[index][prompt]:
                del self._prompts[index][prompt]
            self._reserved[index] -= cost(index)
            self._released.set()
