"""A verl platform for machines without an accelerator. Loaded through VERL_USE_EXTERNAL_MODULES."""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry


def _nothing(*arguments: Any) -> None:
    """Stand in for what a CPU does not need: choosing a device, waiting for it, caching its memory and profiling it."""


def _resident_bytes(*arguments: Any) -> int:
    return psutil.Process().memory_info().rss


# What verl calls on torch.cuda.
DEVICE_MODULE = SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: 1,
    current_device=lambda: "cpu",
    get_device_name=lambda: "CPU",
    mem_get_info=lambda *device: (psutil.virtual_memory().available, psutil.virtual_memory().total),
    manual_seed=torch.manual_seed,
    get_rng_state=torch.get_rng_state,
    set_rng_state=torch.set_rng_state,
    **dict.fromkeys(("set_device", "synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(
        ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), _resident_bytes
    ),
)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    device_name = vendor_name = "cpu"
    device_module = DEVICE_MODULE
    set_device = synchronize = set_allocator_settings = empty_cache = profiler_start = profiler_stop = cudart = _nothing
    is_available = staticmethod(DEVICE_MODULE.is_available)
    current_device = staticmethod(DEVICE_MODULE.current_device)
    device_count = staticmethod(DEVICE_MODULE.device_count)
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        return False

    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()

    # verl places its workers by GPU, so Ray is given logical ones.
    def ray_resource_name(self) -> str:
        return "GPU"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]
