"""A model in its engines, which is given chats. Only text passes between two, so their tokenizers may differ."""

from dataclasses import dataclass, replace
from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Writer

CONTEXT_MARGIN = 8  # prompt and response stay this far below the context


@dataclass(frozen=True)
class Speaker:
    sampler: Sampler
    writer: Writer
    context_tokens: int

    async def answer(
        self, problem: Problem, chat: Messages, sampling: Sampling, seed: int, **place: Any
    ) -> Response | None:
        """None if the chat leaves no room, as it is never cut. `place` may give a `role` and a `parent`."""
        (ids,) = self.sampler.tokenizer.prompt_ids([chat])
        if (budget := min(sampling.max_tokens, self.context_tokens - len(ids) - CONTEXT_MARGIN)) < 1:
            return None
        return await self.sampler.write(self.writer, problem, ids, replace(sampling, max_tokens=budget), seed, **place)
