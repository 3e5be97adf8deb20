"""The user's own run, cut to two steps: an update as large as any can be, then real rollouts on the synced weights."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from omegaconf import DictConfig

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.studies.smoke.training import STEPS
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.learner import Metrics, Rows
from tandem_rlvr.training.backend.trainer import Trainer

BRIEF_TOKENS = 64


@dataclass
class FullLength:
    """Random tokens up to the budget, all but the last of them the senior's."""

    vocabulary: int

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        length = sampling.max_tokens
        token_ids = random.Random(seed).choices(range(self.vocabulary), k=length)
        mask = [1] * (length - 1) + [0]
        return Rollout(prompt_ids, seed, token_ids, mask, [0.0] * length, context_tokens=len(prompt_ids))


@dataclass
class Brief:
    writer: Writer

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        brief = replace(sampling, max_tokens=min(sampling.max_tokens, BRIEF_TOKENS))
        return await self.writer.write(prompt_ids, brief, seed)


class SmokeTrainer(Trainer):
    def __init__(self, config: DictConfig, job: Job, say: Callable[[str], None]) -> None:
        # Only here, so that the launcher has set the whole run's needs against the machine.
        for setting in ("total_training_steps", "total_epochs", "save_freq", "test_freq"):
            config.trainer[setting] = STEPS
        super().__init__(config, job, lambda line: None)  # made-up rollouts would set off the step line's warnings

    def on_init_end(self) -> None:
        super().on_init_end()
        self._real_writers = Brief(self.team.solo), Brief(self.team.in_turns)

    def prepare_step(self) -> Metrics:
        made_up = FullLength(len(self.model.tokenizer))
        self.team.solo, self.team.in_turns = (made_up, made_up) if self.global_steps == 1 else self._real_writers
        return super().prepare_step()

    # No model wrote the first step's tokens, so there is nothing to compare in it.

    def _check_juniors(self) -> Metrics:
        return super()._check_juniors() if self.global_steps > 1 else {}

    def _measure_gap(self, rows: Rows, metrics: Metrics) -> None:
        if self.global_steps > 1:
            super()._measure_gap(rows, metrics)


if __name__ == "__main__":
    driver.main(SmokeTrainer)
