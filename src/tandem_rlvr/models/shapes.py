"""The sizes of a dense decoder with a gated MLP, from its config alone."""

from dataclasses import dataclass

from tandem_rlvr.models.model import CPU_MODEL, PAPER_MODEL, Model


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    mlp_width: int
    query_width: int  # heads x head size
    key_width: int  # key-value heads x head size
    vocabulary: int
    tied: bool  # the output layer is the embedding
    normalises_heads: bool  # as Qwen3 does its queries and keys

    @classmethod
    def of(cls, model: Model) -> "Shape":
        sizes = model.shape
        return cls(
            layers=sizes["layers"],
            width=sizes["width"],
            mlp_width=sizes["mlp width"],
            query_width=sizes["heads"] * sizes["head size"],
            key_width=sizes["key-value heads"] * sizes["head size"],
            vocabulary=sizes["vocabulary"],
            tied=bool(model.config.get("tie_word_embeddings")),
            normalises_heads=sizes["architecture"].startswith("Qwen3"),
        )

    @property
    def embedding(self) -> int:
        return self.vocabulary * self.width

    @property
    def layer_matrices(self) -> list[int]:
        """The number of parameters in each of a layer's matrices: query, output, key, value, and the MLP's three."""
        return [self.width * other for other in 2 * [self.query_width, self.key_width] + 3 * [self.mlp_width]]

    @property
    def matrices(self) -> list[int]:
        return self.layers * self.layer_matrices + [self.embedding] * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        return sum(self.matrices)

    @property
    def cache_per_token(self) -> int:
        """How many numbers the KV cache holds for one token."""
        return 2 * self.layers * self.key_width

    def adapter_parameters(self, rank: int) -> int:
        return self.layers * rank * sum(self.width + matrix // self.width for matrix in self.layer_matrices)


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
    CPU_MODEL: Shape(30, 576, 1536, 576, 192, 49_152, tied=True, normalises_heads=False),
}
