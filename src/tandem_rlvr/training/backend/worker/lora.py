"""Merging a senior's adapter into its weights, for its engine and for a save."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor
from verl.utils.fsdp_utils import get_fsdp_full_state_dict, merged_lora_context, normalize_peft_param_name


def save_merged(module: Any, folder: Path) -> None:
    """Save the model with its adapter merged.

    Every rank calls this. `from_pretrained` could not load verl's own export.
    """
    with merged_lora_context(module, backup_adapters=True):
        weights = normalize_peft_param_name(get_fsdp_full_state_dict(module, offload_to_cpu=True, rank0_only=True))
        if torch.distributed.get_rank() == 0:
            if module.config.tie_word_embeddings:
                del weights["lm_head.weight"]
            save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    torch.distributed.barrier()


def merged_weights(module: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each merged weight whole, in the trainer's precision. It is a copy, as the merge is undone afterwards."""
    with merged_lora_context(module, backup_adapters=True):
        for name, weight in normalize_peft_param_name(module.state_dict()).items():
            yield name, (weight.full_tensor() if isinstance(weight, DTensor) else weight).detach().clone()
