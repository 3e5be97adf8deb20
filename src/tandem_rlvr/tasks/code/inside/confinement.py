"""The rights that a forked child gives up before it runs a program or a suite."""

import ctypes
import os
import resource
import signal
from typing import Any

from landlock import FSAccess, LandlockError, Ruleset

SET_PARENT_DEATH_SIGNAL, SET_SECCOMP, SET_NO_NEW_PRIVILEGES, SECCOMP_FILTER = 1, 22, 38, 2
INSTRUCTION_BYTES = 8
LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Confinement:
    """A child's limits, system-call filter and file rules, which the server prepares once."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._limits = setup["limits"]
        self._filter = Filter(len(setup["filter"]) // INSTRUCTION_BYTES, setup["filter"])
        self._files: Ruleset | None = None
        self.why_no_landlock = ""
        try:
            self._files = _file_rules(setup["readable"], setup["folder"])
        except LandlockError as error:  # the probe decides whether the other layers are enough
            self.why_no_landlock = getattr(error, "reason", None) or str(error)

    def enter(self, cpu_seconds: int) -> None:
        _prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        _prctl(SET_NO_NEW_PRIVILEGES, 1)
        for kind, most in (*self._limits, (resource.RLIMIT_CPU, cpu_seconds)):
            resource.setrlimit(kind, (most, most))
        # In each child, and not once in the server: processes that share a domain can open each other's descriptors.
        if self._files:
            self._files.apply()
        _prctl(SET_SECCOMP, SECCOMP_FILTER, ctypes.addressof(self._filter))


def _file_rules(readable: list[str], folder: str) -> Ruleset:
    rules, content = Ruleset(), FSAccess.all_file() & ~FSAccess.EXECUTE
    for path in readable:
        rules.allow(path, rules=FSAccess.READ_FILE | FSAccess.READ_DIR if os.path.isdir(path) else FSAccess.READ_FILE)
    rules.allow(os.devnull, rules=content)
    rules.allow(folder, rules=content | FSAccess.READ_DIR | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE)
    return rules


def _prctl(option: int, first: int, second: int = 0) -> None:
    if LIBC.prctl(option, first, second, 0, 0):
        raise OSError(ctypes.get_errno(), f"prctl({option}): {os.strerror(ctypes.get_errno())}")
