"""Starting processes as copies of one that has done their imports.

A worker, an engine or a command of a study starts as a fresh interpreter, which would then spend seconds on importing
torch, vLLM and verl. So it hands its program, variables and open files to a server, and waits as that server's client
while a fork runs in its place. This is for CPUs only, as CUDA does not survive a fork.
"""

import fcntl
import gc
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

import setproctitle

from tandem_rlvr.stack.environment import READ_AFTER_IMPORTS, STARTUP_FOLDER
from tandem_rlvr.stack.startup.tandem_fork_client import ADDRESS, MOST_DESCRIPTORS


class _Origin(NamedTuple):
    """What a process knows of the `ServerApart` that it was forked from."""

    address: str
    variables: Mapping[str, str]  # under which it did its imports


_origin: _Origin | None = None


def start(folder: Path) -> None:
    """Start a server as a fork of this process, for the workers and engines of a run. It ends with the run's session.

    Call this after the imports, and before any thread starts.
    """
    address = os.environ[ADDRESS] = str(folder / "fork-server")
    gc.freeze()  # or each collection would write to the pages that the forks share
    sys.stdout.flush()
    with socket.create_server(address, family=socket.AF_UNIX) as listening:
        if os.fork() == 0:
            try:
                _run_and_exit_at_once(_serve(listening))
            finally:
                os._exit(1)


class ServerApart:
    """A fork server in a new interpreter, which imports `modules` with `variables` added to its environment.

    It ends when this object is dropped, or with this process.
    """

    def __init__(self, modules: Sequence[str], variables: Mapping[str, str]) -> None:
        folder = tempfile.mkdtemp(prefix="tandem-")
        self.address = f"{folder}/fork-server"
        with socket.create_server(self.address, family=socket.AF_UNIX) as listening:
            code = f"import sys, {__name__} as server; server._serve_apart(int(sys.argv[1]), sys.argv[2:])"
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, str(listening.fileno()), *modules],
                env={**os.environ, **variables},
                pass_fds=[listening.fileno()],
                stdin=subprocess.PIPE,  # It is never written to, and closes even if this process is killed.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for this process, which may go on afterwards, as in a notebook.
            )
        weakref.finalize(self, _stop, process, folder)


def _stop(server: subprocess.Popen[bytes], folder: str) -> None:
    with server:
        server.kill()
    shutil.rmtree(folder, ignore_errors=True)


def origin_for(variables: Mapping[str, str]) -> str | None:
    """Return the address of the server that this process is a fork of, if that can serve one that needs `variables`.

    It can if its imports saw the same values, since a library may read one as it loads, and never again.
    """
    needed = {(name, value) for name, value in variables.items() if name not in READ_AFTER_IMPORTS}
    return _origin.address if _origin and needed <= _origin.variables.items() else None


def python_module(module: str, server: str | None = None) -> list[str]:
    """Return the command that runs a module: as a fork of the server at this address, or else by itself."""
    client = ["-S", str(STARTUP_FOLDER / "tandem_fork_client.py"), server] if server else []
    return [sys.executable, "-P", *client, "-m", module]


def _serve_apart(descriptor: int, modules: list[str]) -> None:
    global _origin
    listening = socket.socket(fileno=descriptor)
    _origin = _Origin(listening.getsockname(), dict(os.environ))
    for module in modules:
        with suppress(Exception):  # A program that needs the module meets the same error, where it can be seen.
            import_module(module)
    gc.freeze()
    sys.stdout.flush()
    program = _serve(listening, ends_with_input=True)
    if program[0] != "-m":
        _run_and_exit_at_once(program)
    # The server's own sys.stdout still takes its file for /dev/null, in which it can seek.
    sys.stdout = os.fdopen(1, "w", buffering=1, encoding=sys.stdout.encoding, closefd=False)
    sys.argv = program[1:]
    # A command ends as any interpreter does, so that what a user's code has left in open files is written.
    runpy.run_module(program[1], run_name="__main__", alter_sys=True)


def _serve(listening: socket.socket, ends_with_input: bool = False) -> list[str]:
    """Answer clients. This returns only in a fork that has taken a client's place, and returns that one's program."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel collects the children
    watched = [listening.fileno(), *([0] if ends_with_input else [])]
    while 0 not in select.select(watched, [], [])[0]:
        client, _ = listening.accept()
        if os.fork() == 0:
            listening.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _fork_for(client)
        client.close()
    shutil.rmtree(Path(listening.getsockname()).parent, ignore_errors=True)
    os._exit(0)  # Unloading torch would take seconds.


def _fork_for(client: socket.socket) -> list[str]:
    """Fork, and return the client's program in the child. The parent stays to tell the client how that ended."""
    _, files, _, _ = socket.recv_fds(client, 1, MOST_DESCRIPTORS)
    with client, client.makefile("rb") as from_client:
        request = json.loads(from_client.readline())
        if child := os.fork():
            for file in files:
                os.close(file)
            threading.Thread(target=_pass_signals_on, args=(from_client, child), daemon=True).start()
            with suppress(OSError):  # The client may be gone.
                client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            os._exit(0)
    _take_over(files, request["descriptors"])
    if request["leads_session"]:
        os.setsid()
    if request["program"][0] == "-c":
        setproctitle.getproctitle()  # vLLM titles its processes with it, and it starts from the old variables
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    _draw_new_seeds()
    return request["program"]


def _pass_signals_on(from_client: BinaryIO, child: int) -> None:
    """Send the child each signal that its client names, and kill it when the client ends.

    Whoever started the client knows only that process's id, and signals that one.
    """
    with suppress(ProcessLookupError):
        while number := from_client.read(1):
            os.kill(child, number[0])
        os.kill(child, signal.SIGKILL)


def _take_over(received: list[int], numbers: list[int]) -> None:
    """Give each received file the descriptor that it had in the client."""
    files = [fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for file in received]
    for file in received:
        os.close(file)
    for file, number in zip(files, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)


def _draw_new_seeds() -> None:
    """Give the global generators a state of their own, or a user's unseeded draws would repeat in every fork."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run_and_exit_at_once(program: list[str]) -> NoReturn:
    """Run a script, or `-c` and its code, and end this process without unloading its modules."""
    status = 0
    try:
        if program[0] == "-c":
            sys.argv = ["-c", *program[2:]]
            exec(program[1], {"__name__": "__main__"})
        else:
            sys.argv = program
            runpy.run_path(program[0], run_name="__main__")
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
