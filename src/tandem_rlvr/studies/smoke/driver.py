"""The user's own run, cut to two steps: an update as large as any can be, then real rollouts on the synced weights."""

import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import DictConfig

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ONLY_TURN, ChatTurn
from tandem_rlvr.studies.smoke.training import STEPS
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.learner import Metrics, QueuedRows
from tandem_rlvr.training.backend.trainer import Trainer

BRIEF_TOKENS = 64


@dataclass
class FullLength:
    """A writer of random tokens that fills the whole budget. All its tokens but the last count as the senior's."""

    vocabulary: int

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        length = sampling.max_tokens
        token_ids = random.Random(seed).choices(range(self.vocabulary), k=length)
        mask = [1] * (length - 1) + [0]
        return Rollout(prompt_ids, seed, token_ids, mask, [0.0] * length, context_tokens=len(prompt_ids))

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        yield self


@dataclass
class Brief:
    writer: Writer

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        brief = replace(sampling, max_tokens=min(sampling.max_tokens, BRIEF_TOKENS))
        return await self.writer.write(prompt_ids, brief, seed, turn)

    @asynccontextmanager
    async def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AsyncIterator[Writer]:
        async with self.writer.for_chat(prompt_ids, max_tokens, seed) as writer:
            yield Brief(writer)


class SmokeTrainer(Trainer):
    def __init__(self, config: DictConfig, job: Job, say: Callable[[str], None]) -> None:
        # Only here, so that the launcher has set the whole run's needs against the machine.
        for setting in ("total_training_steps", "total_epochs", "save_freq", "test_freq"):
            config.trainer[setting] = STEPS
        super().__init__(config, job, lambda line: None)  # made-up rollouts would set off the step line's warnings

    def on_init_end(self) -> None:
        super().on_init_end()
        self._real_alone, self._real_in_turns = self.engines.members[self.role].writer, dict(self.engines.in_turns)

    def prepare_step(self) -> Metrics:
        def in_place_of(writer: Writer) -> Any:
            return FullLength(self.model.token_count) if self.global_steps == 1 else Brief(writer)

        self.engines.members[self.role] = replace(self.engines.members[self.role], writer=in_place_of(self._real_alone))
        self.engines.in_turns = {roles: in_place_of(writer) for roles, writer in self._real_in_turns.items()}
        return super().prepare_step()

    # No model wrote the first step's tokens, so there is nothing to compare in it.

    def _check_juniors(self) -> Metrics:
        return super()._check_juniors() if self.global_steps > 1 else {}

    def _measure_gap(self, rows: QueuedRows, metrics: Metrics) -> None:
        if self.global_steps > 1:
            super()._measure_gap(rows, metrics)


if __name__ == "__main__":
    driver.main(SmokeTrainer)
