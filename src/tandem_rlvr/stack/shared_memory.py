"""The files in shared memory that vLLM and verl make, and that outlive a process which is killed."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

FOLDER = Path("/dev/shm")
PATTERNS = ("psm_*", "sem.mp-*", "verl_*", "*-cpushm*")


def mapped_by(pids: Iterable[int]) -> set[Path]:
    """Return the files that these processes have mapped. They are matched by inode, as a semaphore changes its name."""
    inodes = set()
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it may be on its way out
            regions = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
            inodes |= {int(region.split()[4]) for region in regions if f" {FOLDER}/" in region}
    found = set()
    for path in (path for pattern in PATTERNS for path in FOLDER.glob(pattern)):
        with suppress(FileNotFoundError):
            found |= {path} if path.stat().st_ino in inodes else set()
    return found


def unlink_own(actor: object) -> None:
    """Remove the names of this process's files once it is up, so that none outlives it on a cluster's node."""
    process = psutil.Process()
    unlink(mapped_by(each.pid for each in (process, *process.children(recursive=True))))


def unlink(paths: Iterable[Path]) -> None:
    """Remove the files.

    A process that has one mapped keeps it, and its memory is freed when the last such process ends.
    """
    for path in paths:
        path.unlink(missing_ok=True)
