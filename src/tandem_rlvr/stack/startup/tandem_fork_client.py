"""A new interpreter's side of stack/fork_server.py. It imports nothing of ours, so that it starts at once.

As a script, it takes a server's address, and then a program as Python itself takes one: ADDRESS -m MODULE ARGUMENT...
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

ADDRESS = "TANDEM_FORK_SERVER"
MOST_DESCRIPTORS = 250  # in one message, by Linux's limit
RAY_WORKERS = ("setup_worker.py", "default_worker.py")  # The first sets a worker's variables, and becomes the second.


def is_wanted(arguments: "list[str]") -> bool:
    """Say whether this process should run as a fork.

    Ray's workers and vLLM's processes do, and Ray's daemons do not.
    """
    is_worker = len(arguments) > 1 and os.path.basename(program(arguments)[0]) in RAY_WORKERS
    return is_worker or "--multiprocessing-fork" in arguments


def program(arguments: "list[str]") -> "list[str]":
    """Return a command line without the interpreter and its flags: a script, or `-c` and code, and then the
    arguments.
    """
    start = next((n for n, word in enumerate(arguments) if n and (word == "-c" or not word.startswith("-"))), 0)
    return arguments[start:]


def run_there(address: str, program: "list[str]", passed_on: "tuple[int, ...]" = ()) -> None:
    """Have the server run a program in this process's place, and end as that program ends.

    The signals in `passed_on` go to the program. If any other ends this process, the program is killed.
    """
    descriptors = [
        number for number in map(int, os.listdir("/proc/self/fd")) if os.path.exists(f"/proc/self/fd/{number}")
    ]
    request = {
        "program": program,
        "folder": os.getcwd(),
        "variables": dict(os.environ),
        "descriptors": descriptors,
        "leads_session": os.getsid(0) == os.getpid(),
    }
    with socket.socket(socket.AF_UNIX) as server:
        if server.connect_ex(address):
            sys.exit("error: The process that this one was to be forked from has ended, perhaps for want of memory.")
        socket.send_fds(server, [b"\0"], descriptors)
        server.sendall(json.dumps(request).encode() + b"\n")
        for number in passed_on:
            if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
                signal.signal(number, lambda caught, _: server.send(bytes([caught])))
        status = int(server.recv(8) or 1)
    if status < 0:  # A signal ended the program.
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    run_there(sys.argv[1], sys.argv[2:], (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
