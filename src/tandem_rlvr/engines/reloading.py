"""Loading a checkpoint into a model that an engine already runs."""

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
