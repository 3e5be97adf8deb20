"""Saving a senior that is an adapter as a whole model."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from verl.utils.fsdp_utils import get_fsdp_full_state_dict, merged_lora_context, normalize_peft_param_name


def save_merged(module: Any, folder: Path) -> None:
    """Every rank calls this. verl's own export keeps the adapter's names, which `from_pretrained` cannot place."""
    with merged_lora_context(module, backup_adapters=True):
        weights = normalize_peft_param_name(get_fsdp_full_state_dict(module, offload_to_cpu=True, rank0_only=True))
        if torch.distributed.get_rank() == 0:
            if module.config.tie_word_embeddings:
                del weights["lm_head.weight"]
            save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    torch.distributed.barrier()
