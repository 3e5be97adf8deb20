"""What a GPU needs beyond the packages. Each of these otherwise fails minutes into a run, in another process."""

import ctypes
import os
import shutil
import subprocess
import sysconfig

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack import hardware

OLDEST_DRIVER, CUDA_VERSION = 580, 13000  # the locked torch and vLLM are built for CUDA 13.0


def require_for_gpu() -> None:
    """Raise TandemError with everything that is missing. On a login node without a GPU, the driver is not checked."""
    if faults := [fault for fault in (_driver_fault(), _compiler_fault()) if fault]:
        raise TandemError("\n".join(faults))


def _driver_fault() -> str | None:
    old = [gpu.driver for gpu in hardware.working_gpus() if int(gpu.driver.partition(".")[0]) < OLDEST_DRIVER]
    if not old or _loaded_cuda_version() >= CUDA_VERSION:
        return None
    return (
        f"The NVIDIA driver is {old[0]}, and CUDA 13 needs {OLDEST_DRIVER} or newer. Upgrade it, or on a data-centre "
        "GPU put the libraries of NVIDIA's cuda-compat-13-0 on LD_LIBRARY_PATH, as in docs/CLUSTERS.md."
    )


def _loaded_cuda_version() -> int:
    """Return the version of the CUDA library that torch would load.

    A compatibility package can make it newer than the driver.
    """
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def _compiler_fault() -> str | None:
    """Return why Triton could not build the C module that its first kernel needs, or None.

    The search is Triton's own.
    """
    compiler = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        return "Triton needs a C compiler, and found none in CC or on PATH. Run: sudo apt-get install build-essential"
    command = [compiler, "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-xc", "-"]
    result = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True)
    if result.returncode:
        return (
            f"Triton needs Python's headers, and {compiler} cannot read Python.h. Run: sudo apt-get install "
            f"python{sysconfig.get_python_version()}-dev\n{result.stderr.strip()[:400]}"
        )
    return None
