"""The host memory and disk that this machine has left."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Return the free bytes of host memory, or the limit of a container or a Slurm job if that is lower."""
    return min([psutil.virtual_memory().available, *_group_limits()])


def _group_limits() -> Iterator[int]:
    """Yield the memory limits of this process's control group and of those above it, under cgroup v2 or v1."""
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                file = GROUPS / controllers / folder / ("memory.limit_in_bytes" if controllers else "memory.max")
                if file.exists() and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


def free_disk(folder: Path) -> int:
    """Return the free bytes on the disk where the folder is or will be. A quota is not taken into account."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def size_of(folders: Iterable[Path]) -> int:
    return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())
