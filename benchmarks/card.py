"""A step of decoding on a GPU, in plain torch: the products and cache reads of an engine, without vLLM.

It shows what a GPU makes of each way to run a pair, and gives the launcher's estimate its rates.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models.model import PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES

SHAPE, HEAD_SIZE = DEFAULT_SHAPES[PAPER_MODEL], 128
ROLLOUTS, CONTEXT = 64, 3000  # about what one GPU holds of a pair; a cache of 28 GB for each body
STEPS_TIMED = 20


def _random(*size: int, scale: float = 1.0) -> torch.Tensor:
    return torch.empty(size, device="cuda", dtype=torch.bfloat16).normal_(std=scale)


class Bodies:
    """Two models' weights. Both read one cache, which is far too large for a GPU's own cache to notice."""

    def __init__(self) -> None:
        width, mlp, query, key = SHAPE.width, SHAPE.mlp_width, SHAPE.query_width, SHAPE.key_width
        sizes = [(query + 2 * key, width), (width, query), (2 * mlp, width), (width, mlp)]
        self.layers = [[_random(2, *size, scale=0.01).mT for size in sizes] for _ in range(SHAPE.layers)]
        self.heads = _random(2, SHAPE.vocabulary, width, scale=0.01).mT
        self.caches = [_random(2, ROLLOUTS, key // HEAD_SIZE, CONTEXT, HEAD_SIZE) for _ in range(SHAPE.layers)]
        self.inputs = _random(2, ROLLOUTS, width)

    def read(self, body: int | slice, attending: slice, scored: int) -> torch.Tensor:
        """A row for every rollout passes each product, and those rows attend to the caches of `attending`."""
        states = self.inputs[body]
        for (projection, output, up, down), cache in zip(self.layers, self.caches, strict=True):
            keys, values = cache[:, attending]
            queries = (_normalised(states) @ projection[body])[..., : SHAPE.query_width]
            attended = functional.scaled_dot_product_attention(
                queries.reshape(*keys.shape[:2], -1, HEAD_SIZE), keys, values
            )
            states = states + attended.reshape(queries.shape) @ output[body]
            gate, value = (_normalised(states) @ up[body]).chunk(2, dim=-1)
            states = states + (functional.silu(gate) * value) @ down[body]
        return _normalised(states[..., :scored, :]) @ self.heads[body]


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
    read, half, every = Bodies().read, ROLLOUTS // 2, slice(None)
    steps: dict[str, Callable[[], object]] = {
        "solo": partial(read, 0, every, ROLLOUTS),
        "both_attend": lambda: (read(0, every, half), read(1, every, half)),
        "writer_attends": lambda: (read(0, slice(half), half), read(1, slice(half, None), half)),
        "batched_products": partial(read, every, every, half),  # only the writer attends here too
    }
    cases = {name: _as_graph(step) for name, step in steps.items()} | {f"{n}_eager": s for n, s in steps.items()}
    seconds = defaultdict(list)
    for _, case in interleaved(list(cases), repeats):
        seconds[case].append(_seconds(cases[case]))
    bytes_read = 2 * (SHAPE.parameters + ROLLOUTS * CONTEXT * SHAPE.cache_per_token)
    comparisons = {case: (case, "solo") for case in cases if case != "solo"}
    write_summary(out, seconds, comparisons, {"solo_bytes_per_second": bytes_read / min(seconds["solo"])})
