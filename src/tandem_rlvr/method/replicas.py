"""Sharing out one model's engines among rollouts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from tandem_rlvr.method.generation import Engine

# Slack for partly filled blocks, and for finished rollouts' blocks that are still ahead in the eviction order.
USABLE_CACHE_SHARE = 0.85


class Replicas:
    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines = list(engines)
        self._reserved = [0] * len(engines)
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, tokens: int, wait_for_room: bool) -> AsyncIterator[Engine]:
        """Keep a rollout on the replica with the most room.

        Between its turns a relay rollout lives only in the prefix cache, where the engine does not protect it, and one
        that is evicted is recomputed at every handoff. So a relay waits until its longest possible text fits.
        """
        async with self._queue:
            while True:
                index = max(range(len(self.engines)), key=self._room)
                if not wait_for_room or self._room(index) >= tokens or not self._reserved[index]:
                    break
                self._released.clear()
                await self._released.wait()
            self._reserved[index] += tokens
        try:
            yield self.engines[index]
        finally:
            self._reserved[index] -= tokens
            self._released.set()

    def _room(self, index: int) -> float:
        return self.engines[index].cache_tokens * USABLE_CACHE_SHARE - self._reserved[index]
