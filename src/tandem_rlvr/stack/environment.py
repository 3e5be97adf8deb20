"""The process environment that Ray and vLLM need: quiet, on loopback, and fit for the hardware."""

import ctypes.util
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tandem_rlvr.stack import hardware, patches, toolchain, versions

STARTUP_FOLDER = Path(__file__).parent / "startup"
CORES_LOCK = "TANDEM_CORES_LOCK"  # names a file that one job's CPU engines all know: its log
WORKER_VARIABLES = "TANDEM_WORKER_VARIABLES"  # lists those that the workers of a cluster that we join must be given
NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # `datasets` would report each local parquet file that verl opens to S3
}
CACHES = ("HF_HOME", "HF_HUB_CACHE", "VLLM_CACHE_ROOT", "TMPDIR")  # Ray's workers start in another folder
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# The variables of an engine or a driver that differ between runs, and that no library reads while it is imported.
READ_AFTER_IMPORTS = (
    *(CORES_LOCK, WORKER_VARIABLES, "TANDEM_KEEP_CPU_WEIGHTS", "VLLM_USE_V2_MODEL_RUNNER"),
    *(f"WANDB_{name}" for name in ("MODE", "RUN_ID", "RESUME", "DIR", "ERROR_REPORTING", "CONSOLE")),
)


@contextmanager
def variables_set(added: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables until the block ends."""
    before = dict(os.environ)
    os.environ.update(added)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def require_stack(device: hardware.Device) -> None:
    """Refuse other versions, the other hardware's vLLM, unpatched packages, and a GPU that lacks its tools."""
    require_packages()
    versions.require_vllm_for(device)
    if device == "gpu":
        toolchain.require_for_gpu()


def require_packages() -> None:
    for package in versions.pins():
        versions.require_pinned(package)
    patches.require_applied()


def engine_variables(
    device: hardware.Device, eager: bool, paired: bool, log: Path, loopback: bool = True
) -> dict[str, str]:
    """Return the variables to add to an engine's environment. Tuning that the user has set stays as it is."""
    defaults = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn", "TOKENIZERS_PARALLELISM": "false"}
    defaults |= LOOPBACK if loopback else {}
    search_path = [str(STARTUP_FOLDER), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    required = {**NO_TELEMETRY, "PYTHONPATH": os.pathsep.join(dict.fromkeys(map(os.path.abspath, search_path)))}
    required["PYTHONSAFEPATH"] = "1"  # vLLM inspects a model with `python -m`, which imports from the current folder
    required |= {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in CACHES if os.environ.get(name)}
    if paired:
        required["VLLM_USE_V2_MODEL_RUNNER"] = "0"  # the paired worker reads the V1 runner's batch
    if device == "gpu":
        defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # number the GPUs as nvidia-smi does
        defaults["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # FlashInfer compiles at first use, which takes a CUDA toolkit
        defaults["VLLM_USE_DEEP_GEMM"] = "0"  # it serves only FP8 models, and its import fails loudly without a toolkit
    else:
        defaults |= {
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
            "GOMP_SPINCOUNT": "20000",  # processes share the cores, so idle threads must soon yield
        }
        required |= {
            CORES_LOCK: str(log.absolute()),
            "TANDEM_KEEP_CPU_WEIGHTS": "1",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # lets the worker live in the engine's process
            "TORCHDYNAMO_DISABLE": "1" if eager else "0",
        }
        if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
            defaults["LD_PRELOAD"] = tcmalloc
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | required
