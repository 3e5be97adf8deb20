"""Two language models of one shape, called bodies, as one vLLM model.

The worker says what each body reads and scores.
"""

import copy
from collections.abc import Iterable
from typing import Any, Protocol

import torch
from vllm import ModelRegistry
from vllm.compilation.backends import set_model_tag
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.model_executor.models.qwen2 import Qwen2ForCausalLM
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM
from vllm.model_executor.models.utils import maybe_prefix
from vllm.transformers_utils.config import get_config

from tandem_rlvr.engines.reloading import load_in_place

BODY_CLASSES = {"llama": LlamaForCausalLM, "qwen2": Qwen2ForCausalLM, "qwen3": Qwen3ForCausalLM}


class Step(Protocol):
    def read(self, bodies: tuple[torch.nn.Module, torch.nn.Module]) -> torch.Tensor:
        """Run the bodies, and return hidden states in which each request's last row comes from the body that writes."""

    def writers(self) -> list[int]:
        """Return the body that writes for each request, in the runner's order."""


class TandemPairedForCausalLM(torch.nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        second_config = _for_model(vllm_config, vllm_config.additional_config["second_model"])
        body = BODY_CLASSES[vllm_config.model_config.hf_config.model_type]
        self.first = body(vllm_config=vllm_config, prefix=maybe_prefix(prefix, "first"))
        with set_model_tag("second"), set_current_vllm_config(second_config):
            self.second = body(vllm_config=second_config, prefix=maybe_prefix(prefix, "second"))
        self._second_model_config = second_config.model_config
        self.step: Step | None = None  # the worker sets it around a real step

    @property
    def model(self) -> torch.nn.Module:
        """The senior's network, under the name where verl looks for the weights that it syncs."""
        return self.first.model

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.first.embed_input_ids(input_ids)

    def forward(
        self,
        input_ids: torch.Tensor,
        positions: torch.Tensor,
        intermediate_tensors: Any = None,
        inputs_embeds: Any = None,
    ) -> torch.Tensor:
        if self.step:
            return self.step.read((self.first, self.second))
        self.first(input_ids, positions)  # vLLM is profiling, compiling or capturing graphs, which both bodies need
        return self.second(input_ids, positions)

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor | None:
        bodies = self.step.writers() if self.step else [0] * len(hidden_states)
        if len(bodies) != len(hidden_states):
            raise RuntimeError(f"{len(bodies)} requests were given a model, but {len(hidden_states)} rows need logits")
        logits = None
        for index, body in enumerate((self.first, self.second)):
            rows = [row for row, chosen in enumerate(bodies) if chosen == index]
            # Under tensor parallelism, only some ranks may be given the gathered logits.
            if rows and (part := body.compute_logits(hidden_states[rows])) is not None:
                logits = part.new_empty(len(bodies), part.shape[1]) if logits is None else logits
                logits[rows] = part
        return logits

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        """Load weights into the first body alone. Both vLLM's loader and verl's sync call this method."""
        loaded = {f"first.{name}" for name in self.first.load_weights(weights)}
        return loaded | {name for name, _ in self.second.named_parameters(prefix="second")}  # see load_second

    def load_second(self, folder: str | None = None) -> None:
        """Load the second body from a folder, which by default is the one that it last came from."""
        self._second_model_config.model = folder or self._second_model_config.model
        load_in_place(self.second, self._second_model_config)


def _for_model(vllm_config: VllmConfig, path: str) -> VllmConfig:
    """Return the engine's settings for another checkpoint, which may have its own rotary base, norms and tying."""
    other = copy.copy(vllm_config)
    # Two bodies of one class would else share a key in the compiler's cache, and one would load the other's graph.
    other.additional_config = vllm_config.additional_config | {"body": "second"}
    other.model_config = copy.copy(vllm_config.model_config)
    other.model_config.model = path
    other.model_config.hf_config = other.model_config.hf_text_config = get_config(path, trust_remote_code=False)
    return other


ModelRegistry.register_model(TandemPairedForCausalLM.__name__, TandemPairedForCausalLM)
