import ctypes
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.fused_moe import cpu_fused_moe
from vllm.model_executor.utils import replace_parameter
from vllm.v1.core.kv_cache_utils import max_memory_usage_bytes
from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler
from vllm.v1.worker import mamba_utils
from vllm.v1.worker.cpu_worker import CPUWorker

from tandem_rlvr.engines.cpu_sampler import OneDrawSampler
from tandem_rlvr.engines.options import CPU_CACHE_TEXTS
from tandem_rlvr.engines.paired_worker import PairsModels
from tandem_rlvr.stack.environment import CORES_LOCK


def _copy_states(sources: Any, targets: Any, sizes: Any) -> None:
    """Copy recurrent states between blocks of the cache, by their addresses. For this vLLM has only a GPU's kernel."""
    for source, target, size in zip(sources.tolist(), targets.tolist(), sizes.tolist(), strict=True):
        ctypes.memmove(target, source, size)


class CpuWorker(PairsModels, CPUWorker):
    def init_device(self) -> None:
        super().init_device()
        self.use_one_draw_sampler(True)
        mamba_utils.batch_memcpy, self.model_runner._zero_block_ids = _copy_states, self._clear_blocks
        cpu_fused_moe.replace_parameter = replace_parameter  # Its own drops the loader that a weight sync needs.
        # Without AVX-512 the experts run in plain torch, where vLLM builds this layer in every pass, and fails to.
        cpu_fused_moe._CPU_MOE_ACT_FN[cpu_fused_moe.MoEActivation.SILU] = SiluAndMul.forward_native
        self._cores = os.open(os.environ[CORES_LOCK], os.O_RDONLY)

    def _clear_blocks(self, block_ids: list[int]) -> None:
        """Clear blocks that may have held a recurrent state, as vLLM does on a GPU. Read as values, one can be NaN."""
        for layer in self.vllm_config.compilation_config.static_forward_context.values():
            if isinstance(layer, Attention):
                layer.kv_cache[block_ids] = 0

    @contextmanager
    def _all_cores(self) -> Iterator[None]:
        """Hold all the cores for one step.

        Two engines that step at once take ten times as long, as they spin at barriers.
        """
        if self.rank == 0:  # an engine's other shards run beside its first
            fcntl.flock(self._cores, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._cores, fcntl.LOCK_UN)

    def execute_model(self, scheduler_output: Any) -> Any:
        with self._all_cores():
            return super().execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: Any) -> Any:
        with self._all_cores():
            return super().sample_tokens(grammar_output)

    def use_one_draw_sampler(self, wanted: bool) -> None:
        sampler = OneDrawSampler if wanted else TopKTopPSampler
        self.model_runner.sampler.topk_topp_sampler = sampler(self.model_config.logprobs_mode)

    def determine_available_memory(self) -> int:
        """Return the size of the cache. A tiny model gets less than was asked, as clearing that would take seconds."""
        asked = self.cache_config.kv_cache_memory_bytes
        # vLLM's own answer takes a long warm-up pass, which only compilation needs.
        available = asked if asked and self.model_config.enforce_eager else super().determine_available_memory()
        longest_text = max_memory_usage_bytes(self.vllm_config, self.get_kv_cache_spec().values())
        return min(available, CPU_CACHE_TEXTS * longest_text)
