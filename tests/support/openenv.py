"""The real OpenEnv package's server, in a virtual environment of its own, on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import suppress

from tandem_rlvr.core.locations import CHECKOUT
from tests.support.commands import BIN

SERVER = CHECKOUT / "examples/textarena_server.py"


def install(folder):
    subprocess.run([BIN / "uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    packages = ["openenv==0.10.0", "textarena==0.7.4"]
    subprocess.run([BIN / "uv", "pip", "install", "--quiet", "--python", folder, *packages], check=True, cwd=folder)
    return folder / "bin/python"


class Served:
    """A server on a free port. It can be killed, and started again on the same one."""

    def __init__(self, python, sessions=128, script=SERVER):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}"
        self._command = [python, script, "--port", str(self.port), "--sessions", str(sessions)]

    def __enter__(self):
        self.process = subprocess.Popen(self._command)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.1)
        raise AssertionError("The server did not start.")

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
