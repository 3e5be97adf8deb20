"""This process's fork servers: one for each core, started as they are needed."""

import atexit
import os
import queue
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.tasks.code.sandbox import command, probe
from tandem_rlvr.tasks.code.sandbox.worker import Outcome, Sandbox, SandboxFault, Trial

MODES = ("auto", "bubblewrap", "landlock", "unsafe")
RETRIES = 2
Result = TypeVar("Result")
_STARTING = threading.Lock()


def chosen_mode() -> str:
    if (mode := read_variable("CODE_SANDBOX", "auto")) not in MODES:
        raise TandemError(f"CODE_SANDBOX={mode} is none of {', '.join(MODES)}.")
    return mode


def shared_pool(mode: str | None = None) -> "Pool":
    """Return this process's pool of sandboxes. Raise TandemError if code cannot be run safely on this machine."""
    with _STARTING:
        return _pool(os.getpid(), mode or chosen_mode())


@cache
def _pool(process_id: int, mode: str) -> "Pool":
    """Return the pool of this process. A forked child gets its own, since it must not share its parent's sockets."""
    pool = Pool(mode, len(os.sched_getaffinity(0)))
    atexit.register(lambda: pool.close() if os.getpid() == process_id else None)
    return pool


class Pool:
    def __init__(self, mode: str, size: int) -> None:
        why_no_bubblewrap = "CODE_SANDBOX=landlock" if mode == "landlock" else command.why_no_bubblewrap()
        if why_no_bubblewrap and mode == "bubblewrap":
            raise TandemError(f"CODE_SANDBOX=bubblewrap, which fails on {socket.gethostname()}: {why_no_bubblewrap}")
        self.size, self._bubblewrap = size, not why_no_bubblewrap
        self._gate = threading.Lock()
        self._idle: queue.LifoQueue[Sandbox | None] = queue.LifoQueue()  # a second starts only under load
        for _ in range(size):
            self._idle.put(None)
        breaches, why_no_landlock = self._attempt(lambda worker: (probe.breaches(worker), worker.why_no_landlock))
        missing = {"bubblewrap": why_no_bubblewrap, "landlock": why_no_landlock, "seccomp": ""}
        self.layers = [layer for layer, cause in missing.items() if not cause]
        if not breaches:
            if why_no_bubblewrap and mode == "auto":
                note(f"The sandbox on {socket.gethostname()} works without bubblewrap, as {why_no_bubblewrap}.")
            return
        finding = f"On {socket.gethostname()} a program in the sandbox can {' and '.join(breaches)}."
        if mode == "unsafe":
            note(f"{finding} It runs all the same, as CODE_SANDBOX=unsafe.")
            return
        self.close()
        raise TandemError(
            "\n".join([f"{finding} So no code is run.", *(f"  No {n}: {why}" for n, why in missing.items() if why)])
            + "\nOne of the two is enough. bubblewrap needs user namespaces, and Landlock needs Linux 5.13 with "
            "landlock among its lsm= modules. On a machine that you can afford to lose, set CODE_SANDBOX=unsafe."
        )

    def run(self, trial: Trial) -> Outcome:
        outcome = self._attempt(lambda worker: worker.run(trial))
        if outcome.exceeded == "clock":  # it may only have been waiting for a core
            outcome = self._attempt(lambda worker: worker.run(trial), alone=True)
        return outcome

    def close(self) -> None:
        while not self._idle.empty():
            if worker := self._idle.get():
                worker.close()

    def _attempt(self, action: Callable[[Sandbox], Result], alone: bool = False) -> Result:
        with self._holding(self.size if alone else 1) as held:
            for _ in range(1 + RETRIES):
                try:
                    worker = held[0] = held[0] or Sandbox(self._bubblewrap)
                    return action(worker)
                except BaseException as error:
                    if held[0]:
                        held[0].close()  # its late reply would be taken for the next one's
                    held[0], fault = None, error
                    if not isinstance(error, SandboxFault | OSError):
                        raise
        raise TandemError(
            f"infrastructure_error: the sandbox on {socket.gethostname()} failed {1 + RETRIES} times in a row, which "
            f"is no fault of the program: {fault}"
        ) from fault

    @contextmanager
    def _holding(self, count: int) -> Iterator[list[Sandbox | None]]:
        held: list[Sandbox | None] = []
        try:
            with self._gate:  # or one that wants them all would never have its turn
                held.extend(self._idle.get() for _ in range(count))
            yield held
        finally:
            for worker in reversed(held):
                self._idle.put(worker)
