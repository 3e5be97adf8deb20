"""A new interpreter's side of stack/fork_server.py. It imports nothing of ours, so that it starts at once."""

import json
import os
import socket
import sys

ADDRESS = "TANDEM_FORK_SERVER"
MOST_DESCRIPTORS = 250  # in one message, by Linux's limit


def is_wanted(arguments: "list[str]") -> bool:
    """Say whether this process should run as a fork.

    Ray's workers and vLLM's processes do, and Ray's light daemons do not.
    """
    is_worker = len(arguments) > 1 and os.path.basename(program(arguments)[0]) == "default_worker.py"
    return is_worker or "--multiprocessing-fork" in arguments


def program(arguments: "list[str]") -> "list[str]":
    """Return a command line without the interpreter and its flags: a script, or `-c` and code, and then the
    arguments.
    """
    start = next((n for n, word in enumerate(arguments) if n and (word == "-c" or not word.startswith("-"))), 0)
    return arguments[start:]


def run_there(address: str) -> None:
    """Have the server run this process's program, and exit with that program's status."""
    descriptors = [
        number for number in map(int, os.listdir("/proc/self/fd")) if os.path.exists(f"/proc/self/fd/{number}")
    ]
    request = {
        "program": program(sys.orig_argv),
        "folder": os.getcwd(),
        "variables": dict(os.environ),
        "descriptors": descriptors,
    }
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], descriptors)
        server.sendall(json.dumps(request).encode() + b"\n")
        status = server.recv(1)
    os._exit(status[0] if status else 1)
