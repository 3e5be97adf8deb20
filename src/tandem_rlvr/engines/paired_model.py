"""Two language models that share their token ids, called bodies, as one vLLM model.

The worker says what each body reads and scores.
"""

import copy
from collections.abc import Iterable
from typing import Any, Protocol

import torch
from vllm import ModelRegistry
from vllm.compilation.backends import set_model_tag
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.models.utils import maybe_prefix
from vllm.transformers_utils.config import get_config

from tandem_rlvr.engines.bodies import BODY_CLASSES
from tandem_rlvr.engines.reloading import load_in_place


class Step(Protocol):
    def logits(self, bodies: tuple[Any, Any]) -> torch.Tensor | None:
        """Run the bodies, and return a row of logits for each request from the body that writes for it."""


class TandemPairedForCausalLM(torch.nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        second_folder = vllm_config.additional_config["second_model"]
        self.configs = (
            _for_body(vllm_config, "first", vllm_config.model_config.model),
            _for_body(vllm_config, "second", second_folder),
        )
        self.first = _body(self.configs[0], maybe_prefix(prefix, "first"))
        with set_model_tag("second"):
            self.second = _body(self.configs[1], maybe_prefix(prefix, "second"))
        self._second_model_config = self.configs[1].model_config
        # The worker sets these two around a real step. A step that has only solo requests needs no `step`.
        self.is_serving = False
        self.step: Step | None = None
        self._logits: torch.Tensor | None = None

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
            self._logits = self.step.logits((self.first, self.second))
            return positions[:, None]  # The runner picks rows from this and hands them back, so any values will do.
        if self.is_serving:
            return self.first(input_ids, positions)
        # vLLM is profiling, compiling or capturing graphs, which both bodies need.
        states = self.first(input_ids, positions).clone()  # The second's graphs may write over the first's output.
        self.second(input_ids, positions)
        return states

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor | None:
        if not self.step:
            return self.first.compute_logits(hidden_states)
        logits, self._logits = self._logits, None
        if logits is not None and len(logits) != len(hidden_states):
            raise RuntimeError(f"{len(logits)} requests were given a model, but {len(hidden_states)} rows need logits")
        return logits

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        """Load weights into the first body alone. Both vLLM's loader and verl's sync call this method."""
        loaded = {f"first.{name}" for name in self.first.load_weights(weights)}
        return loaded | {name for name, _ in self.second.named_parameters(prefix="second")}  # see load_second

    def load_second(self, folder: str | None = None) -> None:
        """Load the second body from a folder, which by default is the one that it last came from."""
        self._second_model_config.model = folder or self._second_model_config.model
        load_in_place(self.second, self._second_model_config)


def _body(config: VllmConfig, prefix: str) -> Any:
    with set_current_vllm_config(config):
        return BODY_CLASSES[config.model_config.hf_config.model_type](vllm_config=config, prefix=prefix)


def _for_body(vllm_config: VllmConfig, name: str, folder: str) -> VllmConfig:
    """Return the engine's settings with the sizes, the rotary base and the tying of one checkpoint's language model."""
    whole = get_config(folder, trust_remote_code=False)
    language = whole.get_text_config()
    language.tie_word_embeddings = whole.tie_word_embeddings
    own = copy.copy(vllm_config)
    # Two bodies of one class would else share a key in the compiler's cache, and one would load the other's graph.
    own.additional_config = vllm_config.additional_config | {"body": name}
    model = own.model_config = copy.copy(vllm_config.model_config)
    model.model, model.hf_config, model.hf_text_config = folder, language, language
    model.model_arch_config = model.get_model_arch_config()
    return own


ModelRegistry.register_model(TandemPairedForCausalLM.__name__, TandemPairedForCausalLM)
