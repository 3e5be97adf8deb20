"""A checksum on which a trainer and its engine agree, though they lay a model out differently."""

import torch

SUMMED = "mlp.down_proj.weight"  # vLLM neither fuses, pads nor replicates these, so its shards' sums add up


def checksum_part(name: str, weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | int:
    if not name.endswith(SUMMED):
        return 0
    return weight.detach().to(dtype).flatten().view(torch.int16).sum(dtype=torch.int64)
