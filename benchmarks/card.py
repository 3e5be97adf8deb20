"""A step of decoding on a GPU, in plain torch: the products and cache reads of an engine, without vLLM.

It shows what a GPU makes of each way to run a pair, and gives the launcher's estimate its rates.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn import functional

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models.model import PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape

SHAPE, HEAD_SIZE = DEFAULT_SHAPES[PAPER_MODEL], 128
ROLLOUTS, CONTEXT = 64, 3000  # about what one GPU holds of a pair; a cache of 28 GB for each body
STEPS_TIMED, LORA_RANK = 20, 32


class Matrix(NamedTuple):
    weights: torch.Tensor  # of both bodies
    adapter_down: torch.Tensor
    adapter_up: torch.Tensor


class Bodies:
    """Two models' weights. Both read one cache, which is far too large for a GPU's own cache to notice."""

    def __init__(self, shape: Shape = SHAPE, context: int = CONTEXT, device: str = "cuda") -> None:
        def random(*size: int, scale: float = 1.0) -> torch.Tensor:
            return torch.empty(size, device=device, dtype=torch.bfloat16).normal_(std=scale)

        def matrix(outputs: int, inputs: int) -> Matrix:
            down, up = random(inputs, LORA_RANK, scale=0.01), random(LORA_RANK, outputs, scale=0.01)
            return Matrix(random(2, outputs, inputs, scale=0.01).mT, down, up)

        width, mlp, query, key = shape.width, shape.mlp_width, shape.query_width, shape.key_width
        sizes = [(query + 2 * key, width), (width, query), (2 * mlp, width), (width, mlp)]
        self.layers = [[matrix(*size) for size in sizes] for _ in range(shape.layers)]
        self.heads = random(2, shape.vocabulary, width, scale=0.01).mT
        self.caches = [random(2, ROLLOUTS, key // HEAD_SIZE, context, HEAD_SIZE) for _ in range(shape.layers)]
        self.inputs = random(2, ROLLOUTS, width)
        self._query_width = query

    def read(self, body: int | slice, attending: slice, scored: int) -> torch.Tensor:
        """A row for every rollout passes each product, and those rows attend to the caches of `attending`."""
        states = self._through_layers(self.inputs[body], attending, lambda rows, matrix: rows @ matrix.weights[body])
        return states[..., :scored, :] @ self.heads[body]

    def read_with_shared_weights(self, scored: int) -> torch.Tensor:
        """Both bodies' rows pass one copy of the weights, and the first body's also pass a LoRA adapter."""

        def product(rows: torch.Tensor, matrix: Matrix) -> torch.Tensor:
            result = rows @ matrix.weights[0]
            result[0].addmm_(rows[0] @ matrix.adapter_down, matrix.adapter_up)
            return result

        return self._through_layers(self.inputs, slice(None), product)[:, :scored].flatten(0, 1) @ self.heads[0]

    def _through_layers(
        self, states: torch.Tensor, attending: slice, product: Callable[[torch.Tensor, Matrix], torch.Tensor]
    ) -> torch.Tensor:
        for (projection, output, up, down), cache in zip(self.layers, self.caches, strict=True):
            keys, values = cache[:, attending]
            queries = product(_normalised(states), projection)[..., : self._query_width]
            attended = functional.scaled_dot_product_attention(
                queries.reshape(*keys.shape[:2], -1, HEAD_SIZE), keys, values
            )
            states = states + product(attended.reshape(queries.shape), output)
            gate, value = product(_normalised(states), up).chunk(2, dim=-1)
            states = states + product(functional.silu(gate) * value, down)
        return _normalised(states)

    def steps(self) -> dict[str, Callable[[], object]]:
        """Return a step of decoding for one model alone, and for each way to run a pair."""
        read, half, every = self.read, ROLLOUTS // 2, slice(None)
        return {
            "solo": partial(read, 0, every, ROLLOUTS),
            "both_attend": lambda: (read(0, every, half), read(1, every, half)),
            "writer_attends": lambda: (read(0, slice(half), half), read(1, slice(half, None), half)),
            # In these two as well, only the writer attends.
            "batched_products": partial(read, every, every, half),
            "shared_weights": partial(self.read_with_shared_weights, half),
        }


def _normalised(states: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(states, states.shape[-1:])


def _as_graph(step: Callable[[], object]) -> Callable[[], None]:
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def _seconds(step: Callable[[], object]) -> float:
    step()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(STEPS_TIMED):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / STEPS_TIMED


@torch.inference_mode()
def bench_card(repeats: int, out: Path) -> None:
    if not torch.cuda.is_available():
        raise TandemError("This benchmark needs a GPU, with 50 GB free.")
    torch.backends.cuda.enable_cudnn_sdp(False)  # vLLM attends with flash attention
    steps = Bodies().steps()
    cases = {name: _as_graph(step) for name, step in steps.items()} | {f"{n}_eager": s for n, s in steps.items()}
    seconds = defaultdict(list)
    for _, case in interleaved(list(cases), repeats):
        seconds[case].append(_seconds(cases[case]))
    bytes_read = 2 * (SHAPE.parameters + ROLLOUTS * CONTEXT * SHAPE.cache_per_token)
    comparisons = {case: (case, "solo") for case in cases if case != "solo"}
    write_summary(out, seconds, comparisons, {"solo_bytes_per_second": bytes_read / min(seconds["solo"])})
