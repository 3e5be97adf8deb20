"""An engine on a GPU that other jobs use. vLLM's own `sleep` runs, against stand-ins for the GPU's memory."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tandem_rlvr.engines.options import extension_arguments


def test_a_fixed_cache_reaches_every_engine_on_a_gpu(monkeypatch):
    assert "kv_cache_memory_bytes" not in extension_arguments("gpu")
    monkeypatch.setenv("GPU_CACHE_MB", "256")
    assert extension_arguments("gpu", "junior")["kv_cache_memory_bytes"] == 256 << 20


@pytest.mark.stack
def test_with_a_fixed_cache_it_sleeps_though_a_neighbour_takes_memory_meanwhile(monkeypatch):
    from tandem_rlvr.engines.gpu_worker import GpuWorker, gpu_worker

    worker, allocator = object.__new__(GpuWorker), Mock()
    monkeypatch.setattr(gpu_worker, "get_mem_allocator_instance", lambda: allocator)
    monkeypatch.setattr("torch.cuda.mem_get_info", Mock(side_effect=2 * [(60, 80), (50, 80)]))
    worker.cache_config = SimpleNamespace(kv_cache_memory_bytes=1)
    worker.sleep()
    allocator.sleep.assert_called_once()
    worker.cache_config.kv_cache_memory_bytes = None
    with pytest.raises(AssertionError, match="increased after sleeping"):
        worker.sleep()
