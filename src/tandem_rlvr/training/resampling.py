"""Dynamic sampling. verl drops groups of equal rewards and asks for more; this adds a bound and a fixed order."""

from collections.abc import Callable
from typing import Any

from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

from tandem_rlvr.errors import TandemError
from tandem_rlvr.training import stall
from tandem_rlvr.training.agent_loop import AgentLoop
from tandem_rlvr.training.metrics import is_mixed
from tandem_rlvr.training.settings import Config


class BoundedResampling(ReplayBuffer):
    def __init__(self, config: Config, agent_loop: AgentLoop, write_more: Callable[[int], int]) -> None:
        sampler, filtering = config.trainer.v1.sampler, config.algorithm.filter_groups
        super().__init__(
            "sync",
            config.trainer.v1.sync,
            sampler.max_off_policy_threshold,
            sampler.max_off_policy_strategy,
            sampler.sampler_kwargs,
            refill_fn=self._refill,
            filter_groups_metric=filtering.metric,
            train_batch_size=config.data.train_batch_size,
            gen_batch_size=1,
            max_inflight_gen_batches=filtering.max_inflight_gen_batches,
        )
        self.agent_loop, self.write_more, self.max_batches = agent_loop, write_more, filtering.max_num_gen_batches

    def _refill(self, wanted: int) -> int:
        """verl's v1 trainer ignores its own bound, and would sample for ever."""
        groups = self.agent_loop.groups.values()
        room = self.max_batches * self.train_batch_size - len(groups)
        if room <= 0:
            raise TandemError(
                f"Only {sum(map(is_mixed, groups))} of {len(groups)} groups had differing rewards, and a step needs "
                f"{self.train_batch_size}. {stall.explained(stall.outcomes(groups), self.agent_loop.config)} "
                f"To go on from the last save, raise MAX_GEN_BATCHES from {self.max_batches}."
            )
        return self.write_more(min(wanted, room))

    def _select_prompt_uids(self, partition_id: str, sampleable_keys: set[str], batch_size: int) -> Any:
        """The first in data order. verl would choose among them by their random ids."""
        first = [uid for uid in self.agent_loop.groups if uid in sampleable_keys][:batch_size]
        return super()._select_prompt_uids(partition_id, set(first), batch_size)
