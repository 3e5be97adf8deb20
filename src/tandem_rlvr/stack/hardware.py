"""Finding the machine's GPUs, without importing torch."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tandem_rlvr.core.errors import TandemError

Device = Literal["cpu", "gpu"]
QUERY = "index,uuid,name,memory.total,memory.used,compute_cap,driver_version"


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    memory_bytes: int
    used_bytes: int  # by other programs
    capability: float
    driver: str


_assumed: list[Gpu] = []  # in place of this machine's GPUs, while a command only plans a run


def assumed_gpu(gigabytes: float) -> Gpu:
    """Return a free GPU that is sold as that size. A driver reports a little less: 79.6 GiB for 80 GB."""
    return Gpu("", "", f"{gigabytes:g} GB", int(0.995 * gigabytes * 2**30), used_bytes=0, capability=9.0, driver="580")


def assume_gpus(gpus: list[Gpu]) -> None:
    """Have this process take these for the machine's GPUs. Only a command that starts no engine may call this."""
    _assumed[:] = gpus


def device() -> Device:
    """Return the kind of hardware to install for and to run on. TANDEM_DEVICE overrides what is detected."""
    match os.environ.get("TANDEM_DEVICE") or "auto":
        case "cpu":
            return "cpu"
        case "gpu":
            return "gpu"
        case "auto":
            return "gpu" if installed_gpus() else "cpu"
        case other:
            raise TandemError(f"TANDEM_DEVICE={other} is none of cpu, gpu and auto.")


def compute_dtype(kind: Device) -> str:
    """Return the precision to compute in.

    A CPU without bf16 instructions emulates them, at a third of float32's speed.
    """
    return "bfloat16" if kind == "gpu" or "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "float32"


def usable_gpus() -> list[Gpu]:
    """Return the GPUs that GPUS names, or else those that CUDA_VISIBLE_DEVICES names, or else all."""
    if device() == "cpu":
        return []
    if _assumed:
        return list(_assumed)
    installed = installed_gpus()
    variable = "GPUS" if os.environ.get("GPUS") else "CUDA_VISIBLE_DEVICES"
    chosen = installed
    if variable in os.environ:
        by_name = {name: gpu for gpu in installed for name in (gpu.index, gpu.uuid)}
        names = [name.strip() for name in os.environ[variable].split(",") if name.strip()]
        if set(names) - by_name.keys() or len(set(names)) < len(names):
            known = ", ".join(gpu.index for gpu in installed) or "none"
            raise TandemError(f"{variable}={os.environ[variable]} must name distinct GPUs of this machine ({known}).")
        chosen = [by_name[name] for name in names]
    if not chosen:
        raise TandemError("No GPU is visible. Check CUDA_VISIBLE_DEVICES, or set TANDEM_DEVICE=cpu to do without.")
    return chosen


def installed_gpus() -> list[Gpu]:
    if _assumed or not shutil.which("nvidia-smi"):
        return list(_assumed)
    query = ["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]
    result = subprocess.run(query, capture_output=True, text=True)
    if result.returncode:
        raise TandemError(
            f"nvidia-smi failed: {(result.stdout + result.stderr).strip()}\n"
            "Mend the driver, or say what you mean with TANDEM_DEVICE=cpu or TANDEM_DEVICE=gpu."
        )
    return [_gpu(line) for line in result.stdout.splitlines() if line]


def working_gpus() -> list[Gpu]:
    """Return the installed GPUs, or none where nvidia-smi fails, as on a login node that has it without a driver."""
    try:
        return installed_gpus()
    except TandemError:
        return []


def _gpu(line: str) -> Gpu:
    try:
        index, uuid, name, total_mib, used_mib, capability, driver = line.split(", ")
        used = int(used_mib) << 20 if used_mib.isdigit() else 0  # a container may not be told
        return Gpu(index, uuid, name, int(total_mib) << 20, used, float(capability), driver)
    except ValueError:
        raise TandemError(
            f"nvidia-smi gives {line!r} for {QUERY}. MIG slices and GPUs without memory are not supported."
        ) from None
