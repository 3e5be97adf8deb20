"""Checksums of a model's weights on which a trainer and its engine agree, though they lay the model out differently.

A checksum is the sum of the weights' raw bits, which fusing, transposing, sharding and zero padding leave as it is.
There is one for each numbered layer, one for the output layer, and one for all other weights.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

OUTPUT_LAYER, OTHER_WEIGHTS = "the output layer", "the embedding or the final norm"
BY_LINEAR_HEAD = ("A_log", "dt_bias")  # linear attention's weights with one number for each head
CHUNK = 1 << 24  # numbers that are summed at once, as the sum may copy them into 64 bits


def bit_sum(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Round the weight to `dtype`, and add up its numbers as integers. The result stays on the weight's device."""
    integers = torch.int32 if dtype == torch.float32 else torch.int16
    chunks = weight.detach().flatten().split(CHUNK)
    return torch.stack([chunk.to(dtype).view(integers).sum(dtype=torch.int64) for chunk in chunks]).sum()


def part_of(weight_name: str) -> str:
    """Name the part of the model whose checksum this weight goes into."""
    if layer := re.search(r"\.(\d+)\.", weight_name):
        return f"layer {layer[1]}"
    return OUTPUT_LAYER if "lm_head" in weight_name else OTHER_WEIGHTS


class Checksums:
    """Sums weights as they pass by, in the engine's precision, without waiting for the GPU."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._sums: dict[str, Any] = {}

    def add(self, name: str, weight: torch.Tensor) -> None:
        part = part_of(name)
        self._sums[part] = self._sums.get(part, 0) + bit_sum(weight, self._dtype)

    def by_part(self) -> dict[str, int]:
        return {part: int(total) for part, total in self._sums.items()}


def of_engine_shard(model: torch.nn.Module, dtype: torch.dtype, rank: int) -> dict[str, int]:
    """Return the checksums of one tensor-parallel rank of a vLLM model. Those of all ranks add up to the model's."""
    checksums = Checksums(dtype)
    for name, weight in model.named_parameters():
        layer_name, _, own_name = name.rpartition(".")
        for piece in _counted_on_rank(model.get_submodule(layer_name), own_name, weight, rank):
            checksums.add(name, piece)
    return checksums.by_part()


def _counted_on_rank(layer: Any, name: str, weight: torch.Tensor, rank: int) -> Iterator[torch.Tensor]:
    """Yield the pieces of a weight that this rank counts. Where ranks hold copies, only the first counts its own."""
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
    from vllm.model_executor.layers.linear import ColumnParallelLinear, QKVParallelLinear, RowParallelLinear
    from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

    is_split_linear = isinstance(layer, ColumnParallelLinear) or (
        isinstance(layer, RowParallelLinear) and name != "bias"
    )
    is_sharded = (is_split_linear and layer.tp_size > 1) or isinstance(layer, VocabParallelEmbedding | RoutedExperts)
    is_sharded = is_sharded or name in BY_LINEAR_HEAD
    if isinstance(layer, QKVParallelLinear) and rank % layer.num_kv_head_replicas:
        yield weight[: layer.num_heads * layer.head_size]  # its queries; an earlier rank has the same keys and values
    elif is_sharded or rank == 0:
        yield weight


def differing_parts(sent: Mapping[str, int], shards: Sequence[Mapping[str, int]]) -> list[str]:
    """Name the parts in which an engine's ranks, taken together, differ from what its trainer sent."""
    held: Counter[str] = Counter()
    for shard in shards:
        held.update(shard)
    # A trainer sends a tied output layer as a weight of its own, while the engine reads the embedding in its place.
    parts: Iterable[str] = (part for part in {**sent, **held} if part != OUTPUT_LAYER or part in held)
    return [part for part in parts if sent.get(part) != held.get(part)]
