"""Attention over packed sequences without flash-attn: each sequence by itself.

Transformers' sdpa gives the whole pack one mask, and pays for every pair of tokens, even of different sequences.
"""

from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

NAME = "tandem_per_sequence"


def per_sequence_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    sequence_lengths: list[int],
    **arguments: Any,
) -> tuple[torch.Tensor, None]:
    sequences = zip(*(states.split(sequence_lengths, dim=2) for states in (query, key, value)), strict=True)
    outputs = [sdpa_attention_forward(module, *states, None, **arguments)[0] for states in sequences]
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(NAME, per_sequence_attention)
