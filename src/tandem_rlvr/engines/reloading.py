"""Loading weights into a model that an engine already runs, from a checkpoint or from host memory."""

from typing import Any

import torch
from vllm.config import LoadConfig
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.utils import process_weights_after_loading


@torch.no_grad()
def load_in_place(model: torch.nn.Module, model_config: Any) -> None:
    """Load a checkpoint into a running model. Every weight is first set to NaN, so that a missing one is noticed."""
    for parameter in model.parameters():
        parameter.fill_(torch.nan)
    DefaultModelLoader(LoadConfig(use_tqdm_on_load=False)).load_weights(model, model_config)
    if missing := [name for name, parameter in model.named_parameters() if parameter.isnan().any()]:
        raise RuntimeError(f"{model_config.model} has no finite weights for {missing[:3]}")
    process_weights_after_loading(model, model_config, next(model.parameters()).device)


class HostCopy:
    """A copy of a running model's weights in host memory. It is not pinned, which could take twice the room."""

    def __init__(self, model: torch.nn.Module, model_config: Any) -> None:
        self._model, self._model_config = model, model_config
        self._weights = [parameter.detach().to("cpu", copy=True) for parameter in model.parameters()]

    @torch.no_grad()
    def restore(self) -> None:
        for parameter, weight in zip(self._model.parameters(), self._weights, strict=True):
            parameter.copy_(weight)
        process_weights_after_loading(self._model, self._model_config, next(self._model.parameters()).device)
