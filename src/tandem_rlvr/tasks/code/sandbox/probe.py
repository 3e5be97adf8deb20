"""Checking that this node's sandbox holds, by trying to reach a marker file and a listener of our own from
inside it.
"""

import socket
import tempfile
from pathlib import Path

from tandem_rlvr.tasks.code.sandbox.worker import Sandbox, SandboxFault, Trial

ATTEMPTS = """
import os, socket
marker, port = input(), int(input())
attempts = {
    "read a file outside": lambda: open(marker).read(),
    "write a file outside": lambda: open(marker, "a").close(),
    "connect to this machine": lambda: socket.socket().connect(("127.0.0.1", port)),
    "start a process": lambda: os.fork() or os._exit(0),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
print("tried")
"""


def breaches(worker: Sandbox) -> list[str]:
    """Return each forbidden thing that a program in the sandbox was able to do."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        (marker := Path(folder, "marker")).write_text("marker")
        stdin = f"{marker}\n{listener.getsockname()[1]}\n".encode()
        outcome = worker.run(Trial({"kind": "script", "prelude": "", "code": ATTEMPTS}, stdin))
    *succeeded, last = outcome.stdout.decode().splitlines() or [""]
    if last != "tried":
        raise SandboxFault(f"the probe did not run: {outcome.report.decode() or f'status {outcome.status}'}")
    return succeeded
