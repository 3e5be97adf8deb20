"""Mending two faults in the way that verl runs a pack of sequences through Qwen3.5."""

from types import MethodType
from typing import Any

import torch
from transformers.modeling_outputs import CausalLMOutput


def mend(network: Any, has_fused_head: bool) -> None:
    """Prepare a Qwen3.5 that verl has patched."""
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    # Without flash-linear-attention, Transformers' function takes any keyword, and ignores where sequences end. verl
    # then believes that it keeps them apart. For a function without that keyword, verl splits the pack itself.
    def on_one_sequence(
        query: Any,
        key: Any,
        value: Any,
        g: Any,
        beta: Any,
        initial_state: Any,
        output_final_state: bool,
        use_qk_l2norm_in_kernel: bool,
    ) -> Any:
        return torch_chunk_gated_delta_rule(query, key, value, g, beta, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel)

    for layer in network.modules():
        if getattr(layer, "chunk_gated_delta_rule", None) is torch_chunk_gated_delta_rule:
            layer.chunk_gated_delta_rule = on_one_sequence
    if not has_fused_head:
        network.forward = MethodType(_forward, network)


def _forward(
    network: Any,
    input_ids: torch.Tensor,
    cu_seqlens: torch.Tensor | None = None,
    logits_to_keep: torch.Tensor | slice = slice(None),
    **arguments: Any,
) -> CausalLMOutput:
    """Do as verl's own does, which ignores `logits_to_keep`. verl sends `cu_seqlens` only if a signature names it."""
    states = network.model(input_ids, cu_seqlens=cu_seqlens, **arguments)[0]
    return CausalLMOutput(logits=network.lm_head(states[:, logits_to_keep]))
