"""The most memory that a process and its descendants hold, and the most that is in use on the GPU meanwhile."""

import re
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack import hardware

SECONDS_BETWEEN_LOOKS = 1.0
GIB = 1 << 30


class Peaks:
    """Watches memory from a thread, within a `with` block.

    Both peaks are in bytes, and the GPU's leaves out earlier use.
    """

    def __init__(self, pid: int) -> None:
        self.host = self.gpu = 0
        self._pid, self._gpu_before = pid, _gpu_bytes()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Peaks":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()

    def __str__(self) -> str:
        return f"{self.host / GIB:.1f} GiB of host memory" + f", {self.gpu / GIB:.1f} on the GPU" * bool(self.gpu)

    def _watch(self) -> None:
        while not self._done.wait(SECONDS_BETWEEN_LOOKS):
            with suppress(psutil.NoSuchProcess, TandemError):  # it has ended, or a busy driver did not answer
                root = psutil.Process(self._pid)
                self.host = max(self.host, sum(own_memory(each.pid) for each in (root, *root.children(recursive=True))))
                self.gpu = max(self.gpu, _gpu_bytes() - self._gpu_before)


def own_memory(pid: int, kinds: str = "Anon|Shmem") -> int:
    """Return a process's bytes of those kinds, and so no mapped files. A shared page is divided among its users."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it may be on its way out
        sizes = re.findall(rf"Pss_(?:{kinds}): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        return sum(map(int, sizes)) << 10
    return 0


def _gpu_bytes() -> int:
    return sum(gpu.used_bytes for gpu in hardware.usable_gpus()[:1])
