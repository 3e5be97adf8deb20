"""The vLLM classes that a body of the paired engine can have, each a language model alone."""

from collections.abc import Iterable
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.model_executor.models.gemma3 import Gemma3ForCausalLM
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.model_executor.models.qwen2 import Qwen2ForCausalLM
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM

from tandem_rlvr.models.families import is_for_vision


class SmolLM3(LlamaForCausalLM):
    """A Llama in which some layers have no rotary embedding.

    vLLM runs SmolLM3 through Transformers, and then names its layers alike in both bodies.
    """

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        for layer, rotates in zip(self.model.layers, self.config.no_rope_layers, strict=False):
            if not rotates:
                layer.self_attn.rotary_emb = _NoRotation()


class _NoRotation(torch.nn.Module):
    def forward(self, positions: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> tuple[Any, Any]:
        return query, key


class Gemma3(Gemma3ForCausalLM):
    """Gemma 3's language model, which also loads from a checkpoint that has a vision tower beside it."""

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        return super().load_weights(
            (name.replace("language_model.", ""), weight) for name, weight in weights if not is_for_vision(name)
        )


BODY_CLASSES = {  # by the model_type of the language model's config
    "llama": LlamaForCausalLM,
    "qwen2": Qwen2ForCausalLM,
    "qwen3": Qwen3ForCausalLM,
    "smollm3": SmolLM3,
    "gemma3_text": Gemma3,
}
