"""A trainer's end of the weight sync, for a run that trains two models and must not mix them up."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from verl.workers.rollout.vllm_rollout import ServerAdapter

from tandem_rlvr.engines.checksum import checksum_part
from tandem_rlvr.training.config.for_verl import server_prefix

Weights = Iterable[tuple[str, torch.Tensor]]


class Sender(ServerAdapter):
    checksum: Any = 0  # of what it last sent, in the engine's precision

    def _get_server_name_prefix(self) -> str:
        return server_prefix(self.config)

    async def update_weights(self, weights: Weights, *arguments: Any, **keywords: Any) -> Any:
        return await super().update_weights(self._summed(weights), *arguments, **keywords)

    def _summed(self, weights: Weights) -> Iterator[tuple[str, torch.Tensor]]:
        self.checksum = 0
        for name, weight in weights:
            self.checksum += checksum_part(name, weight, getattr(torch, self.config.dtype))
            yield name, weight
