"""The command that starts a fork server, and the files that it can see."""

import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from tandem_rlvr.tasks.code.sandbox.limits import LIMITS

INSIDE = Path(__file__).resolve().parents[1] / "inside"
FOLDER = "/scratch.sandbox"  # under bubblewrap
SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache", "/dev/urandom")
START = """
import sys
control, parent, *packages = sys.argv[1:]
sys.path += [*packages, parent]
from inside.server import main
sys.path.pop()
main(int(control))
"""


def _packages() -> list[str]:
    return list(dict.fromkeys(os.path.realpath(sysconfig.get_path(name)) for name in ("purelib", "platlib")))


def readable() -> list[str]:
    """Return the folders that a program may read: Python, its packages, and the system's libraries."""
    pythons = [sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "lib"), *_packages()]
    return [path for path in dict.fromkeys([*SYSTEM, *map(os.path.realpath, pythons)]) if os.path.exists(path)]


def environment(folder: str) -> dict[str, str]:
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    # Each further arena of malloc's would take 64 MiB of the address space.
    return {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1", "TMPDIR": folder} | one_thread


def python(*arguments: str) -> list[str]:
    return [os.path.realpath(sys.executable), "-S", "-P", "-B", *arguments]


def server(control: int) -> list[str]:
    return python("-c", START, str(control), str(INSIDE.parent), *_packages())


def in_bubblewrap(command: list[str]) -> list[str]:
    """Wrap the command in bubblewrap.

    --die-with-parent is not used, as it fires when the starting thread ends. The server watches its socket instead.
    """
    shown = [path for path in (*readable(), command[0], str(INSIDE)) if not path.startswith("/dev/")]
    program = shutil.which("bwrap") or "bwrap"
    return [
        program,
        *("--unshare-all", "--unshare-user", "--new-session", "--cap-drop", "ALL"),
        *(part for path in shown for part in ("--ro-bind", path, path)),
        *(part for path in (os.devnull, "/dev/urandom") for part in ("--dev-bind", path, path)),
        *(("--size", str(2 * LIMITS.folder_bytes)) if _can_limit_size(program) else ()),
        *("--tmpfs", FOLDER, "--remount-ro", "/"),
        *command,
    ]


@cache
def _can_limit_size(program: str) -> bool:
    """Say whether bubblewrap has --size, which that of Ubuntu 22.04 and of RHEL 8 and 9 lacks."""
    return "--size" in subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace").stdout


def why_no_bubblewrap() -> str:
    if not shutil.which("bwrap"):
        return "it is not installed (sudo apt-get install bubblewrap)"
    trial = subprocess.run(in_bubblewrap(python("-c", "")), env={}, capture_output=True, text=True, errors="replace")
    return (trial.stderr.strip()[-300:] or f"it ended with status {trial.returncode}") if trial.returncode else ""
