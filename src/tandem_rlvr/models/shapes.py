"""The sizes of a decoder with a gated MLP or with experts, from its config alone."""

import math
from dataclasses import dataclass
from typing import Any

from tandem_rlvr.models.families import LINEAR
from tandem_rlvr.models.model import CPU_MODEL, PAPER_MODEL, Model

CACHE_BLOCK = 16  # tokens; vLLM caches a prefix in whole blocks
STATE_OVER_KEY_BYTES = 2  # A recurrent state is kept in float32, and keys and values in bfloat16.
CONVOLUTION_PAST = 3  # positions that linear attention keeps beside its state


@dataclass(frozen=True)
class LinearAttention:
    """The layers that keep a recurrent state in place of keys and values, as three in four of Qwen3.5's do."""

    layers: int
    key_heads: int
    value_heads: int
    head_size: int

    @property
    def value_width(self) -> int:
        return self.value_heads * self.head_size

    @property
    def input_width(self) -> int:
        """The width of the queries, keys and values together."""
        return 2 * self.key_heads * self.head_size + self.value_width

    @property
    def state(self) -> int:
        """The size of one layer's state, counted in numbers of the KV cache."""
        return STATE_OVER_KEY_BYTES * self.value_width * self.head_size + CONVOLUTION_PAST * self.input_width


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    mlp_width: int  # of each expert, if there are any
    query_width: int  # heads x head size
    key_width: int  # key-value heads x head size
    vocabulary: int
    tied: bool  # the output layer is the embedding
    normalises_heads: bool  # as Qwen3 does its queries and keys
    experts: int = 1
    active_experts: int = 1  # that each token passes
    linear: LinearAttention | None = None
    vision_parameters: int = 0  # which a trainer holds frozen, and an engine leaves out

    @classmethod
    def of(cls, model: Model) -> "Shape":
        sizes, config = model.shape, model.text_config
        return cls(
            layers=sizes["layers"],
            width=sizes["width"],
            mlp_width=sizes["mlp width"],
            query_width=sizes["heads"] * sizes["head size"],
            key_width=sizes["key-value heads"] * sizes["head size"],
            vocabulary=sizes["vocabulary"],
            tied=bool(config.get("tie_word_embeddings")),
            normalises_heads=sizes["architecture"].startswith(("Qwen3", "Gemma3")),
            experts=config.get("num_local_experts") or config.get("num_experts") or 1,
            active_experts=config.get("num_experts_per_tok") or 1,
            linear=_linear_attention(config),
            vision_parameters=_vision_parameters(model.config.get("vision_config") or {}),
        )

    @property
    def embedding(self) -> int:
        return self.vocabulary * self.width

    @property
    def layer_matrices(self) -> list[int]:
        """The number of parameters in each matrix of a layer of full attention, with those of its MLP."""
        gate = self.query_width if self.linear else 0  # Qwen3.5 gates what its full attention puts out.
        attention = [self.query_width + gate, self.query_width, self.key_width, self.key_width]
        return [self.width * other for other in attention] + self._mlp_matrices

    @property
    def _mlp_matrices(self) -> list[int]:
        each = self.width * self.mlp_width
        if self.experts == 1:
            return 3 * [each]
        return [2 * self.experts * each, self.experts * each, self.experts * self.width]  # The last is the router.

    @property
    def _matrices_of_all_layers(self) -> list[int]:
        if not (linear := self.linear):
            return self.layers * self.layer_matrices
        attention = [linear.input_width, *2 * [linear.value_width, linear.value_heads]]
        of_a_linear_layer = [self.width * other for other in attention] + self._mlp_matrices
        return self._cached_layers * self.layer_matrices + linear.layers * of_a_linear_layer

    @property
    def matrices(self) -> list[int]:
        return self._matrices_of_all_layers + [self.embedding] * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        """The parameters of the language model, with all its experts."""
        return sum(self.matrices)

    @property
    def active_parameters(self) -> int:
        """The parameters that one token passes."""
        return self.parameters - self.layers * 3 * self.width * self.mlp_width * (self.experts - self.active_experts)

    @property
    def _cached_layers(self) -> int:
        return self.layers - (self.linear.layers if self.linear else 0)

    @property
    def cache_per_token(self) -> int:
        """How many numbers the KV cache holds for one token. A layer with a window is counted as one without."""
        return 2 * self._cached_layers * self.key_width

    def cache_for(self, tokens: float) -> float:
        """Return how many numbers the cache holds for one text. It has a recurrent state twice: as it stands, and as
        it was at the end of the last block.
        """
        return tokens * self.cache_per_token + (2 * self.linear.layers * self.linear.state if self.linear else 0)

    @property
    def cache_block(self) -> int:
        """The tokens in a block of the prefix cache. vLLM widens a block until it is as large as a recurrent state."""
        tokens = self.linear.state / (2 * self.key_width) if self.linear else 1
        return CACHE_BLOCK * math.ceil(tokens / CACHE_BLOCK)

    def adapter_parameters(self, rank: int) -> int:
        return rank * sum(self.width + matrix // self.width for matrix in self._matrices_of_all_layers)


def _linear_attention(config: dict[str, Any]) -> LinearAttention | None:
    layers = (config.get("layer_types") or []).count(LINEAR)
    sizes = [config.get(f"linear_{key}", 0) for key in ("num_key_heads", "num_value_heads", "value_head_dim")]
    return LinearAttention(layers, *sizes) if layers and all(sizes) else None


def _vision_parameters(config: dict[str, Any]) -> int:
    """Count a vision tower's layers, and Qwen's merger of patches. Its other weights are under 2% of these."""
    width, layers = config.get("hidden_size", 0), config.get("depth") or config.get("num_hidden_layers", 0)
    merged = width * config.get("spatial_merge_size", 0) ** 2
    in_layers = layers * width * (4 * width + 2 * config.get("intermediate_size", 0))
    return in_layers + merged * (merged + config.get("out_hidden_size", 0))


# So that a dry run of any profile needs no network.
DEFAULT_SHAPES = {
    PAPER_MODEL: Shape(36, 2560, 9728, 4096, 1024, 151_936, tied=True, normalises_heads=True),
    "Qwen/Qwen3-0.6B": Shape(28, 1024, 3072, 2048, 1024, 151_936, tied=True, normalises_heads=True),
    "Qwen/Qwen3-1.7B-Base": Shape(28, 2048, 6144, 2048, 1024, 151_936, tied=True, normalises_heads=True),
    "Qwen/Qwen3-1.7B": Shape(28, 2048, 6144, 2048, 1024, 151_936, tied=True, normalises_heads=True),
    "Qwen/Qwen3-4B": Shape(36, 2560, 9728, 4096, 1024, 151_936, tied=True, normalises_heads=True),
    "Qwen/Qwen3-8B": Shape(36, 4096, 12288, 4096, 1024, 151_936, tied=False, normalises_heads=True),
    **dict.fromkeys(
        ("Qwen/Qwen2.5-7B", "Qwen/Qwen2.5-Math-7B"),
        Shape(28, 3584, 18944, 3584, 512, 152_064, tied=False, normalises_heads=False),
    ),
    **dict.fromkeys(
        ("Qwen/Qwen2.5-1.5B", "Qwen/Qwen2.5-Math-1.5B"),
        Shape(28, 1536, 8960, 1536, 256, 151_936, tied=True, normalises_heads=False),
    ),
    "Qwen/Qwen3.5-2B": Shape(
        24,
        2048,
        6144,
        2048,
        512,
        248_320,
        True,
        True,
        linear=LinearAttention(18, 16, 16, 128),
        vision_parameters=327_155_712,
    ),
    "Qwen/Qwen3.5-4B": Shape(
        32,
        2560,
        9216,
        4096,
        1024,
        248_320,
        True,
        True,
        linear=LinearAttention(24, 16, 32, 128),
        vision_parameters=329_252_864,
    ),
    CPU_MODEL: Shape(30, 576, 1536, 576, 192, 49_152, tied=True, normalises_heads=False),
}
