"""Running the driver in a session of its own, so that all its processes, and no others, can be ended together."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import fork_server, shared_memory

FAILURE = "error: "  # opens the driver's last message when it fails
NEARLY_FULL_BYTES = 1 << 20


def run_driver(module: str, run: RunFolder, variables: dict[str, str], lock: int, grace_seconds: float = 0) -> None:
    """Run the driver to its end.

    Its messages go to the terminal, and all that it or its children print goes to the log. If the launcher is
    stopped, the driver has `grace_seconds` to end by itself.
    """
    # Not TMPDIR, which may be long: Ray's socket paths must stay under 108 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="tandem-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
    receiving, sending = os.pipe()
    python = fork_server.python_module(module, fork_server.origin_for(variables))
    with run.log_file.open("a") as log:
        driver = subprocess.Popen(
            [*python, str(run.path), str(scratch), str(sending)],
            env=os.environ | variables,
            stdin=subprocess.PIPE,  # never written to; it closes when we die, which the driver watches for
            stdout=log,
            stderr=log,
            pass_fds=(sending, lock),
            start_new_session=True,
        )
    os.close(sending)
    failure, session = "", driver.pid
    try:
        with open(receiving) as messages:
            session = int(messages.readline() or session)  # A driver that runs as a fork has another id.
            for line in messages:
                if failure or line.startswith(FAILURE):
                    failure += line
                else:
                    print(line, end="", flush=True)
        status = driver.wait()
    finally:
        try:
            if grace_seconds:
                with suppress(subprocess.TimeoutExpired):
                    driver.communicate(timeout=grace_seconds)  # This closes its standard input.
        finally:
            end_session(session, scratch)
    if status:
        cause = failure.removeprefix(FAILURE).strip() or f"The trainer's process {_how_it_ended(status, run)}"
        raise TandemError(f"{cause}\nThe run has stopped. Its full log is {run.log_file}")


def stop_on_signals() -> None:
    def stop(number: int, frame: Any) -> None:
        # A second signal would cut the cleaning up short. A study that is killed can send one for each of its threads.
        signal.signal(number, signal.SIG_IGN)
        raise TandemError(f"Stopped by {signal.Signals(number).name}. The same command resumes from the last save.")

    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, stop)


def full_disks(*folders: Path) -> str:
    """Return a sentence for each folder whose disk is full. torch and Ray report that in many ways, few of which say
    so.
    """
    full = [folder for folder in folders if folder.exists() and shutil.disk_usage(folder).free < NEARLY_FULL_BYTES]
    return "".join(f"The disk that holds {folder} is full. Free some space, and run this again.\n" for folder in full)


def _how_it_ended(status: int, run: RunFolder) -> str:
    if status < 0:
        hint = ", which often means that memory ran out" if status == -signal.SIGKILL else ""
        return f"was ended by {signal.Signals(-status).name}{hint}."
    return "failed:\n" + "\n".join(run.log_file.read_text(errors="replace").splitlines()[-8:])


def end_session(session: int, scratch: Path) -> None:
    """Kill the session's processes other than the caller, and remove the files that they had no chance to."""
    leftovers: set[Path] = set()
    deadline = time.monotonic() + 20
    while (members := _members(session)) and time.monotonic() < deadline:
        leftovers |= shared_memory.mapped_by(process.pid for process in members)
        for process in members:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it may be on its way out
                # Python's resource trackers remove their dead owners' semaphores, and then end by themselves.
                if "resource_tracker" not in " ".join(process.cmdline()) or time.monotonic() > deadline - 15:
                    process.kill()
        time.sleep(0.1)
    shared_memory.unlink(leftovers)
    shutil.rmtree(scratch, ignore_errors=True)


def _members(session: int) -> list[psutil.Process]:
    """Return the session's processes, except the caller and its resource tracker, which must outlive it."""
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) != session or process.pid == os.getpid() or process.status() == "zombie":
                continue
            if process.ppid() != os.getpid() or "resource_tracker" not in " ".join(process.cmdline()):
                members.append(process)
    return members


class LauncherLink:
    """The driver's link to its launcher: its arguments, its way to the terminal, and its exit if the launcher dies."""

    def __init__(self) -> None:
        self.run, self.scratch = RunFolder(Path(sys.argv[1])), Path(sys.argv[2])
        self._messages = int(sys.argv[3])
        os.set_inheritable(self._messages, False)
        self.say(str(os.getsid(0)))
        self._exiting = threading.Lock()
        self.before_exit: Callable[[], None] = lambda: None
        threading.Thread(target=self._follow_launcher, daemon=True).start()

    def say(self, message: str) -> None:
        os.write(self._messages, f"{message}\n".encode())

    def exit(self, failure: str | None = None) -> None:
        """End the driver and all its processes.

        This does not wait for Ray and vLLM, which after a fault may never shut down.
        """
        with self._exiting:
            try:
                self.before_exit()
                if failure:
                    self.say(FAILURE + full_disks(self.run.path, self.scratch, shared_memory.FOLDER) + failure)
            finally:
                end_session(os.getsid(0), self.scratch)
                os._exit(1 if failure else 0)

    def _follow_launcher(self) -> None:
        os.read(0, 1)
        self.exit("The launcher is gone.")
