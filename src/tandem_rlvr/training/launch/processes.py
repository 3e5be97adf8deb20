"""The environment variables of a run's driver and workers."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.settings import Settings
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import environment, hardware

# Ray's own limits of 30 and 60 seconds are too short for a busy machine or a slow shared file system.
RAY_PATIENCE = {
    "RAY_gcs_server_port_wait_time_s": "300",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
}


def driver_variables(settings: Settings, run: RunFolder, gpus: Sequence[hardware.Gpu]) -> dict[str, str]:
    shared = _worker_variables(settings, run)
    own = {environment.WORKER_VARIABLES: json.dumps(list(shared))} | _logging_and_ray_variables()
    if gpus and not settings.cluster_address:
        own["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.index for gpu in gpus[: settings.gpus_needed])
    return shared | own


def usual_cpu_variables() -> dict[str, str]:
    """Return what any eager run on this machine's CPU gives its driver, for a server that imports on its behalf."""
    for_engines = environment.engine_variables("cpu", eager=True, paired=False, log=Path(os.devnull))
    return for_engines | verl_variables("cpu") | _logging_and_ray_variables()


def _logging_and_ray_variables() -> dict[str, str]:
    return {
        "VLLM_LOGGING_LEVEL": os.environ.get("VLLM_LOGGING_LEVEL") or "WARN",  # as verl sets it, but before any import
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    } | {name: os.environ.get(name, value) for name, value in RAY_PATIENCE.items()}


def _worker_variables(settings: Settings, run: RunFolder) -> dict[str, str]:
    eager, paired = settings.rollout.enforce_eager, settings.engine == "paired"
    for_engines = environment.engine_variables(settings.device, eager, paired, run.log_file, settings.on_loopback)
    return for_engines | verl_variables(settings.device)


def verl_variables(device: hardware.Device) -> dict[str, str]:
    variables = {
        "VERL_ENGINE_DEVICE": "cuda",  # with the vendor, the key that our FSDP engine is registered under
        "VERL_ENGINE_VENDOR": "tandem",
        # Slurm sets AMD's lists of GPUs beside NVIDIA's, and verl's workers refuse to see both.
        "ROCR_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "",
        "TQ_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if device == "cpu":
        # Unlike an entry point, this variable lets an import error through.
        modules = [
            *filter(None, [os.environ.get("VERL_USE_EXTERNAL_MODULES")]),
            "tandem_rlvr.training.backend.worker.cpu_platform",
        ]
        variables |= {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": ",".join(modules)}
    return variables
