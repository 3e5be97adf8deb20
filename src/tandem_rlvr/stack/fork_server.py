"""Starting workers and engines as copies of a process that has done their imports.

Ray and vLLM start each worker and engine as a fresh interpreter, which then spends most of a run's start-up on
importing what the driver already has. So such an interpreter hands its command, variables and open files to this
server, and waits while a fork runs in its place. It is for CPUs only, as CUDA does not survive a fork.
"""

import fcntl
import gc
import json
import os
import runpy
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import setproctitle

from tandem_rlvr.stack.startup.tandem_fork_client import ADDRESS, MOST_DESCRIPTORS

_started: list[subprocess.Popen[bytes]] = []  # Such a server ends when its standard input is closed.


def start(folder: Path) -> None:
    """Start the server, which ends with the run's session.

    Call this after the imports, and before any thread starts.
    """
    address = os.environ[ADDRESS] = str(folder / "fork-server")
    gc.freeze()  # or each collection would write to the pages that the forks share
    sys.stdout.flush()
    with _Server(address, _RunProgram) as server:
        if os.fork() == 0:
            try:
                server.serve_forever()
            finally:
                os._exit(1)


@cache
def start_apart(modules: tuple[str, ...], variables: frozenset[tuple[str, str]]) -> dict[str, str]:
    """Start a server in a new interpreter that imports these modules, and that ends with this process.

    This serves a command that starts engine after engine. The server's imports see the further `variables`. Return the
    variable that sends new processes to it.
    """
    folder = tempfile.mkdtemp(prefix="tandem-")
    with socket.create_server(address := f"{folder}/fork-server", family=socket.AF_UNIX) as listening:
        command = [sys.executable, "-m", __name__, str(listening.fileno()), *modules]
        how: dict[str, Any] = {"env": os.environ | dict(variables), "pass_fds": [listening.fileno()]}
        # Ctrl-C is for this process, which may go on afterwards, as in a notebook.
        _started.append(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **how))
    return {ADDRESS: address}


def _serve_until_the_parent_ends(descriptor: int, modules: list[str]) -> None:
    with _Server("", _RunProgram, bind_and_activate=False) as server:
        server.socket = socket.socket(fileno=descriptor)
        try:
            for module in modules:
                import_module(module)
            gc.freeze()
            sys.stdout.flush()
            while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
                server.handle_request()
                server.collect_children()
        finally:
            shutil.rmtree(Path(server.socket.getsockname()).parent)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = request_queue_size = 1000
    block_on_close = False


class _RunProgram(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        _, received, _, _ = socket.recv_fds(self.request, 1, MOST_DESCRIPTORS)
        request = json.loads(self.rfile.readline())
        client = _take_over(received, request["descriptors"], self.request.fileno())
        if request["program"][0] == "-c":
            setproctitle.getproctitle()  # vLLM titles its processes with it, and it starts from the old variables
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["variables"])
        threading.Thread(target=_end_with, args=(client,), daemon=True).start()
        status = _run(request["program"])
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(client, bytes([status % 256]))
        os._exit(status)


def _take_over(received: list[int], numbers: list[int], client: int) -> int:
    """Give each received file the descriptor that it had in the client, and return the connection's new descriptor."""
    *files, client = (fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for file in (*received, client))
    for file in received:
        os.close(file)
    for file, number in zip(files, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    return client


def _end_with(client: int) -> None:
    """End this process when its client ends.

    Whoever started the client knows only that process's id, and kills that one.
    """
    os.read(client, 1)
    os._exit(1)


def _run(program: list[str]) -> int:
    """Run the client's program in this process, and return its exit status."""
    try:
        if program[0] == "-c":
            sys.argv = ["-c", *program[2:]]
            exec(program[1], {"__name__": "__main__"})
        else:
            sys.argv = program
            runpy.run_path(program[0], run_name="__main__")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    _serve_until_the_parent_ends(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # Unloading torch would take seconds.
