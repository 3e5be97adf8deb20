"""What our vLLM workers add to the stock ones, on any hardware."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.tokenizers import cached_tokenizer_from_config


def fingerprint(parameters: Iterable[torch.Tensor]) -> str:
    """A checksum of the raw bits, computed where the weights are and cheap enough for every step."""
    chunks = (chunk for parameter in parameters for chunk in parameter.detach().flatten().split(1 << 24))
    sums = torch.stack([chunk.view(torch.int16).sum(dtype=torch.int64) for chunk in chunks])
    return hashlib.sha256(sums.cpu().numpy().tobytes()).hexdigest()[:16]


class WorkerTools:
    model_runner: Any
    model_config: Any

    def weights_fingerprint(self) -> str:
        return fingerprint(self.model_runner.get_model().parameters())

    def ban_padding_ids(self) -> None:
        """An output layer may be wider than the tokenizer, and an id past its end means nothing to another model."""
        known = len(cached_tokenizer_from_config(self.model_config))

        def ban(module: torch.nn.Module, inputs: Any, logits: torch.Tensor | None) -> None:
            if logits is not None:
                logits[..., known:] = -torch.inf

        for module in self.model_runner.get_model().modules():
            if isinstance(module, LogitsProcessor):
                module.register_forward_hook(ban)
