"""The forward pass of one of a pair's two models (a body), within a step that vLLM prepared for the whole pair."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import CommonAttentionMetadata

from tandem_rlvr.engines.turns import Span


class BodyPasses:
    """Runs one body. The two bodies share a block table, but each layer has a cache of its own shape."""

    def __init__(self, runner: Any, body: torch.nn.Module, config: VllmConfig) -> None:
        if runner.compilation_config.cudagraph_mode.has_full_cudagraphs() or runner.reorder_batch_threshold:
            raise RuntimeError(
                "The paired engine needs piecewise CUDA graphs or none, and an attention backend that takes its "
                "requests in any order, such as FLASH_ATTN."
            )
        self._runner, self._body = runner, body
        by_window = defaultdict(list)
        for layer in (each for each in body.modules() if isinstance(each, Attention)):
            by_window[layer.sliding_window].append(layer)
        # vLLM's own builders take the numbers of heads from the first body, and Hopper's attention plans by those.
        self._builders = [_builder_for(layers, config, runner) for layers in by_window.values()]

    def run(self, spans: Sequence[Span]) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        """Return each span's row in the batch, the offsets of the spans' states, and the hidden states of all.

        Under CUDA graphs the states are a buffer that the next pass overwrites.
        """
        runner, batch = self._runner, self._runner.input_batch
        table = batch.block_table[0]
        request_ids, *bounds = zip(*spans, strict=True)
        rows = np.array([batch.req_id_to_index[request_id] for request_id in request_ids])
        starts, ends = np.array(bounds, dtype=np.int32)
        offsets = np.concatenate([[0], np.cumsum(ends - starts)]).astype(np.int32)
        tokens = int(offsets[-1])
        token_rows = np.repeat(rows, ends - starts)
        positions = np.arange(tokens) + np.repeat(starts - offsets[:-1], ends - starts)
        blocks, places = np.divmod(positions, table.block_size)
        slots = table.block_table.np[token_rows, blocks].astype(np.int64) * table.block_size + places

        mode, graph = runner.cudagraph_dispatcher.dispatch(runner._pad_for_sequence_parallelism(tokens))
        # A CUDA graph reads its inputs where they were when it was captured, which is in the runner's buffers.
        input_ids = _filled(runner.input_ids.gpu[: graph.num_tokens], batch.token_ids_cpu[token_rows, positions], 0)
        position_ids = _filled(runner.positions[: graph.num_tokens], positions, 0)
        slot_ids = _filled(table.slot_mapping.gpu[: graph.num_tokens], slots, -1)
        query_offsets, lengths = torch.from_numpy(offsets), torch.from_numpy(ends)
        common = CommonAttentionMetadata(
            query_start_loc=on_device(offsets, runner),
            query_start_loc_cpu=query_offsets,
            seq_lens=on_device(ends, runner),
            _seq_lens_cpu=lengths,
            seq_lens_cpu_upper_bound=lengths,
            num_reqs=len(spans),
            num_actual_tokens=tokens,
            max_query_len=int((ends - starts).max()),
            max_seq_len=int(ends.max()),
            block_table_tensor=table.block_table.gpu.index_select(0, on_device(rows, runner)),
            slot_mapping=slot_ids,
        )
        metadata: dict[str, Any] = {}
        for builder in self._builders:
            built = builder.build(common_prefix_len=0, common_attn_metadata=common)
            metadata |= dict.fromkeys(builder.layer_names, built)
        with set_forward_context(
            metadata,
            runner.vllm_config,
            num_tokens=graph.num_tokens,
            cudagraph_runtime_mode=mode,
            batch_descriptor=graph,
            slot_mapping=dict.fromkeys(metadata, slot_ids),
        ):
            return rows, offsets, self._body(input_ids, position_ids)


def on_device(values: np.ndarray, runner: Any) -> torch.Tensor:
    return torch.from_numpy(values).to(runner.device, non_blocking=True)


def _builder_for(layers: Sequence[Attention], config: VllmConfig, runner: Any) -> Any:
    """Return a builder of attention metadata for layers of one shape and one window."""
    cache = layers[0].get_kv_cache_spec(config).copy_with_new_block_size(runner.input_batch.block_table[0].block_size)
    builder = layers[0].get_attn_backend().get_builder_cls()
    return builder(cache, [layer.layer_name for layer in layers], config, runner.device)


def _filled(buffer: torch.Tensor, values: np.ndarray, padding: int) -> torch.Tensor:
    padded = np.full(len(buffer), padding, dtype=values.dtype)
    padded[: len(values)] = values
    return buffer.copy_(torch.from_numpy(padded), non_blocking=True)
