"""A launcher in the background: watching it, ending it, and seeing what it left."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil

from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.studies.smoke.peaks import own_memory
from tests.support.commands import environment
from tests.support.training import FLOAT32

# A shell's background job ignores Ctrl-C, and so would all that it starts.
DEFAULT_SIGNALS = ("env", "--default-signal")


def shared_memory():
    return set(Path("/dev/shm").iterdir())


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.is_running() and process.status() != "zombie" else []
    return found


def listening_on(sockets):
    return {local.ip.removeprefix("::ffff:") for status, local, _ in sockets if status == "LISTEN"}


class Launch:
    def __init__(self, variables, *overrides, arm="tandem_grpo", before=(), usual=FLOAT32):
        self.run = RunFolder(variables["CKPT_DIR"])
        self.output = self.run.path.parent / "printed.txt"
        command = [*before, *DEFAULT_SIGNALS, "bash", f"train/{arm}.sh", *usual, *overrides]
        with self.output.open("w") as output:
            self.launcher = psutil.Popen(
                command, env=environment(**variables), cwd=CHECKOUT, stdout=output, stderr=subprocess.STDOUT
            )
        self.processes, self.sockets, self._looked = set(), set(), 0
        self.peak_memory = 0  # of all its processes together, less the files that they map

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in living([self.launcher, *self.processes]):
            process.kill()

    def wait_until(self, condition, seconds=900):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.launcher.poll() is None or condition(), self.output.read_text()
            assert time.monotonic() < deadline, self.output.read_text()
            if time.monotonic() > self._looked + 2:
                self._look()
            time.sleep(0.02)

    def wait_for_step(self, step):
        self.wait_until(lambda: any(row["step"] >= step for row in self.run.metrics()))
        self._look()

    def _look(self):
        with suppress(psutil.NoSuchProcess):
            self.processes |= set(self.launcher.children(recursive=True))
        ours = {process.pid for process in self.processes}
        self.sockets |= {(c.status, c.laddr, c.raddr) for c in psutil.net_connections() if c.pid in ours}
        self.peak_memory = max(
            self.peak_memory, sum(own_memory(each.pid, "Anon") for each in (self.launcher, *self.processes))
        )
        self._looked = time.monotonic()

    def named(self, title):
        return [process for process in living(self.processes) if title in " ".join(process.cmdline())]

    def ports_that_serve(self, path, title):
        """The ports of the named process on which this path answers with 200."""
        (process,) = self.named(f"ray::{title}")
        found = set()
        for port in {each.laddr.port for each in process.net_connections() if each.status == "LISTEN"}:
            with suppress(httpx.TransportError):
                status = httpx.get(f"http://127.0.0.1:{port}{path}", timeout=1, trust_env=False).status_code
                found |= {port} if status == 200 else set()
        return found

    def ending(self, seconds=60):
        """Waits that long at most, for the launcher and for all that it started."""
        began = time.monotonic()
        self.wait_until(lambda: self.launcher.poll() is not None, seconds)
        while living(self.processes) and time.monotonic() < began + seconds:
            time.sleep(0.1)
        return SimpleNamespace(
            status=self.launcher.returncode,
            printed=self.output.read_text(),
            survivors=living(self.processes),
            seconds=time.monotonic() - began,
        )
