"""The environment variables of a run's driver and workers."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.stack import environment, hardware

WORKER_VARIABLES = "TANDEM_WORKER_VARIABLES"  # lists those that the workers of a cluster that we join must be given


def driver_variables(settings: Settings, run: RunFolder, gpus: Sequence[hardware.Gpu]) -> dict[str, str]:
    shared = _worker_variables(settings, run)
    own = {
        WORKER_VARIABLES: json.dumps(list(shared)),
        "WANDB_MODE": os.environ.get("WANDB_MODE") or ("online" if _has_wandb_key() else "offline"),
        "WANDB_DIR": os.environ.get("WANDB_DIR") or str(run.path),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONSOLE": "off",
        "VLLM_LOGGING_LEVEL": os.environ.get("VLLM_LOGGING_LEVEL") or "WARN",  # as verl sets it, but before any import
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    if gpus and not settings.cluster_address:
        own["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.index for gpu in gpus[: settings.cards_needed])
    return shared | own


def _worker_variables(settings: Settings, run: RunFolder) -> dict[str, str]:
    eager, paired = settings.rollout.enforce_eager, settings.engine == "paired"
    for_engines = environment.engine_variables(settings.device, eager, paired, run.log_file, settings.on_loopback)
    return for_engines | verl_variables(settings.device)


def verl_variables(device: hardware.Device) -> dict[str, str]:
    variables = {
        "VERL_ENGINE_DEVICE": "cuda",  # with the vendor, the key that our FSDP engine is registered under
        "VERL_ENGINE_VENDOR": "tandem",
        # Slurm sets AMD's lists of cards beside NVIDIA's, and verl's workers refuse to see both.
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


def _has_wandb_key() -> bool:
    logins = Path.home() / ".netrc"
    return bool(os.environ.get("WANDB_API_KEY")) or (logins.exists() and "api.wandb.ai" in logins.read_text())
