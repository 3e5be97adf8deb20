"""A trainer's end of the weight sync. It keeps checksums of what it sends, against which the engine is then checked."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from verl.workers.rollout.vllm_rollout import ServerAdapter

from tandem_rlvr.engines.checksum import Checksums
from tandem_rlvr.models.families import is_for_vision
from tandem_rlvr.training.config.for_verl import server_prefix

Weights = Iterable[tuple[str, torch.Tensor]]


class Sender(ServerAdapter):
    checksums: Checksums  # of the weights that it last sent

    def _get_server_name_prefix(self) -> str:
        return server_prefix(self.config)

    async def update_weights(self, weights: Weights, *arguments: Any, **keywords: Any) -> Any:
        return await super().update_weights(self._summed(weights), *arguments, **keywords)

    def _summed(self, weights: Weights) -> Iterator[tuple[str, torch.Tensor]]:
        self.checksums = Checksums(getattr(torch, self.config.dtype))
        for name, weight in weights:
            if not is_for_vision(name):  # The engine has no vision tower.
                self.checksums.add(name, weight)
                yield name, weight
