"""The arguments that an engine starts with. This module imports no vLLM, so that settings can be checked at once."""

from dataclasses import dataclass, field
from typing import Any

from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.stack.hardware import Device, compute_dtype, installed_gpus

CPU_CACHE_BYTES = 1 << 30  # for each model
CPU_CACHE_TEXTS = 1024  # A cache holds no more texts of the longest length than this, which is twice the largest batch.
VLLM_CPU_BATCH = 128  # the requests in one step of a CPU engine, by vLLM's default
CPU_LOGITS = 1 << 22  # A batch grows past that default only while its logits are no more than this many.
RECORD_KEY = "tandem_record"  # in a request's extra_args: the name under which a paired worker keeps its authors
SCORING = "tandem_score"  # in a request's extra_args: which body of a pair is to score which tokens
STOP_STRINGS = "tandem_stop_strings"  # in a request's extra_args
SOLO_SALT = "solo"  # a solo request leaves the second body's cache unwritten, so a team must never reuse its blocks


def local_cpu_limits(model: Model) -> dict[str, int]:
    """Return the sizes of a CPU engine's cache and batch outside training.

    A large model needs more cache for a batch worth its step. A tiny vocabulary leaves room for more than vLLM's batch.
    """
    batch = min(CPU_CACHE_TEXTS // 2, max(VLLM_CPU_BATCH, CPU_LOGITS // model.shape["vocabulary"]))
    return {"kv_cache_memory_bytes": max(CPU_CACHE_BYTES, model.weight_bytes), "max_num_seqs": batch}


def junior_cpu_cache_bytes(senior: Shape, junior: Shape) -> int:
    """Return the size of the junior's cache on a CPU.

    It holds the same rollouts as the senior's, so it may be smaller.
    """
    return CPU_CACHE_BYTES * min(junior.cache_per_token, senior.cache_per_token) // senior.cache_per_token


def extension_arguments(device: Device, second_model: str | None = None, shards: int = 1) -> dict[str, Any]:
    """Return the vLLM arguments that all our engines have, whether we start them or verl does."""
    arguments: dict[str, Any] = {
        "scheduler_cls": "tandem_rlvr.engines.scheduler.turn_scheduler",
        "worker_cls": f"tandem_rlvr.engines.{device}_worker.{device.capitalize()}Worker",
        "language_model_only": True,  # A vision tower would only take room.
        "hf_overrides": {"is_mm_prefix_lm": False},  # For images, Gemma 3 would get a slower kind of attention.
    }
    if device == "cpu":
        arguments |= {
            "distributed_executor_backend": "uni" if shards == 1 else "mp",  # one process fewer to start
            "block_size": 32,  # the smallest that the CPU kernels like; a handoff recomputes a partly filled block
            "kv_cache_memory_bytes": CPU_CACHE_BYTES * (2 if second_model else 1),
        }
    else:
        arguments |= _without_flashinfer()
        if megabytes := read_variable("GPU_CACHE_MB"):  # vLLM's own sizing fails if a neighbour frees memory meanwhile
            arguments["kv_cache_memory_bytes"] = megabytes << 20
    if second_model:
        arguments["hf_overrides"]["architectures"] = ["TandemPairedForCausalLM"]
        arguments |= {
            "additional_config": {"second_model": second_model},
            "async_scheduling": False,  # choosing a token's model needs the token before it
        }
    if second_model and device == "gpu":  # the bodies' batches differ at every step, so no one graph holds both
        arguments["compilation_config"]["cudagraph_mode"] = "PIECEWISE"
    return arguments


def _without_flashinfer() -> dict[str, Any]:
    """Return the arguments that keep vLLM from using FlashInfer, which needs a CUDA toolkit.

    vLLM would otherwise use it to autotune, to all-reduce, for linear attention, and on Blackwell GPUs for full
    attention and for experts.
    """
    on_blackwell = any(int(gpu.capability) == 10 for gpu in installed_gpus())
    kernels = {"attention_backend": "FLASH_ATTN", "moe_backend": "triton"} if on_blackwell else {}
    passes = {"pass_config": {"fuse_allreduce_rms": False}}
    off = {"enable_flashinfer_autotune": False, "gdn_prefill_backend": "triton"}
    return {"compilation_config": passes, **off, **kernels}


@dataclass(frozen=True)
class EngineOptions:
    model: str
    device: Device
    max_model_len: int
    eager: bool
    gpu_memory_share: float = 0.85
    second_model: str | None = None
    scoring: bool = False  # log-probabilities at temperature 1 over the whole output layer, not as sampled
    overrides: dict[str, Any] = field(default_factory=dict)

    def vllm_arguments(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "dtype": compute_dtype(self.device),
            "max_model_len": self.max_model_len,
            "enforce_eager": self.eager,
            "gpu_memory_utilization": self.gpu_memory_share,
            "enable_prefix_caching": not self.scoring,
            "logprobs_mode": "raw_logprobs" if self.scoring else "processed_logprobs",
            "disable_log_stats": True,
            **extension_arguments(self.device, self.second_model),
            **self.overrides,
        }
