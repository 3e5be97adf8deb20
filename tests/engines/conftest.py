import asyncio

import pytest


@pytest.fixture(scope="module")
def complete():
    """Runs coroutines together, on the one event loop that a module's engines belong to."""
    with asyncio.Runner() as runner:

        async def gather(coroutines):
            return await asyncio.gather(*coroutines)

        yield lambda *coroutines: runner.run(gather(coroutines))
