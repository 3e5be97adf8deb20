"""The fork server. It passes descriptors on to its children unread, so no test's text is ever in its memory."""

import _thread
import builtins
import ctypes
import gc
import json
import marshal
import os
import random
import resource
import select
import shutil
import signal
import site
import socket
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

from . import preamble, program, suite
from .confinement import Confinement

MESSAGE_BYTES, OWN_DESCRIPTORS = 1 << 16, 64
STOP = b"stop"
THREAD_STACK_BYTES = 16 << 20
LIBC = ctypes.PyDLL(None, use_errno=True)


def _fork() -> int:
    """Fork through libc.

    os.fork also reseeds `random` and renews thread locks, which would take a tenth of a test's time.
    """
    if (child := LIBC.fork()) < 0:
        raise OSError(ctypes.get_errno(), f"fork: {os.strerror(ctypes.get_errno())}")
    return child


class Server:
    def __init__(self, control: socket.socket, setup: dict[str, Any]) -> None:
        self._control, self._confinement = control, Confinement(setup)
        self._child_ended, wakeup = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup)

    def serve(self) -> None:
        """Run tests until the judge closes its end of the socket. Any children that are left die with this process."""
        ready = json.dumps({"why_no_landlock": self._confinement.why_no_landlock})
        socket.send_fds(self._control, [ready.encode()], [os.open(".", os.O_RDONLY)])
        gc.freeze()
        while True:
            message, descriptors, *_ = socket.recv_fds(self._control, MESSAGE_BYTES, OWN_DESCRIPTORS)
            if not message:
                return
            if message == STOP:  # it crossed with the ending
                continue
            cpu_seconds, size = marshal.loads(message)
            shares = (descriptors[start : start + size] for start in range(0, len(descriptors), size))
            children = [_fork() or self._become_child(share, cpu_seconds) for share in shares]
            for descriptor in descriptors:
                os.close(descriptor)
            self._control.send(json.dumps({"endings": self._wait(children)}).encode())

    def _wait(self, children: list[int]) -> list[tuple[int, float]]:
        """Wait for the children to end, or kill them if the judge asks. Return each one's exit status and CPU time."""
        endings: dict[int, tuple[int, float]] = {}
        while running := [child for child in children if child not in endings]:
            if self._child_ended in select.select([self._child_ended, self._control.fileno()], [], [])[0]:
                os.read(self._child_ended, MESSAGE_BYTES)
            else:
                self._control.recv(MESSAGE_BYTES)  # STOP, or the judge is gone
                for child in running:
                    os.kill(child, signal.SIGKILL)
            for child in running:
                ended, status, usage = os.wait4(child, os.WNOHANG)
                if ended:
                    endings[child] = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        return [endings[child] for child in children]

    def _become_child(self, descriptors: Sequence[int], cpu_seconds: int) -> NoReturn:
        job_file, stdin, stdout, *own = descriptors
        try:
            signal.set_wakeup_fd(-1)
            job = marshal.loads(os.pread(job_file, os.fstat(job_file).st_size, 0))
            os.dup2(stdin, 0)
            os.dup2(1, 2)  # the null device
            os.dup2(stdout, 1)
            self._confinement.enter(cpu_seconds)
            self._control.send(b'{"confined": true}')
        except BaseException as error:
            self._control.send(json.dumps({"fault": repr(error)}).encode())
            os._exit(1)
        try:
            kept = [2, *sorted(own), OWN_DESCRIPTORS]
            for below, above in pairwise(kept):
                os.closerange(below + 1, above)
            (suite if job["kind"] == "suite" else program).run(job, *own)
        finally:
            os._exit(1)


def main(inherited: int) -> None:
    control = socket.socket(fileno=os.dup(inherited))  # low, where a child closes it
    os.close(inherited)
    setup = marshal.loads(control.recv(MESSAGE_BYTES))
    os.chdir(setup["folder"])
    resource.setrlimit(resource.RLIMIT_STACK, (setup["stack_bytes"], setup["stack_bytes"]))
    _thread.stack_size(THREAD_STACK_BYTES)
    random.seed(0)
    sys.setrecursionlimit(1_000_000)
    sys.set_int_max_str_digits(0)
    sys.argv = [program.FILE]
    site.setquit()
    vars(builtins).update(preamble.names(), open=program.open_file)
    try:
        Server(control, setup).serve()
    finally:
        shutil.rmtree(setup["folder"], ignore_errors=True)  # under bubblewrap it is a mount, which goes by itself
