"""One sandbox: its fork server, and the watch on the test that it is running."""

import ctypes
import glob
import json
import marshal
import math
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import psutil

from tandem_rlvr.tasks.code.sandbox import command
from tandem_rlvr.tasks.code.sandbox.limits import LIMITS
from tandem_rlvr.tasks.code.sandbox.system_calls import compiled_filter

LIBC = ctypes.CDLL(None, use_errno=True)
LOOK_EVERY_SECONDS, REPLY_SECONDS = 0.05, 120
MESSAGE_BYTES, CREDENTIALS = 1 << 16, struct.Struct("iII")
RESOURCE_LIMITS = (
    (resource.RLIMIT_AS, LIMITS.memory_bytes),
    (resource.RLIMIT_FSIZE, LIMITS.output_bytes + 1),
    (resource.RLIMIT_NOFILE, LIMITS.descriptors),
    (resource.RLIMIT_CORE, 0),
)


class SandboxFault(Exception):
    """The sandbox failed, through a fault of this package or of the machine. A program is never blamed for it."""


@dataclass(frozen=True)
class Trial:
    """A program to run once. If it has a suite, the time limit applies to each of the suite's asserts."""

    program: dict[str, Any]
    stdin: bytes = b""
    suite: dict[str, Any] | None = None
    cpu_seconds: float = LIMITS.cpu_seconds


@dataclass(frozen=True)
class Outcome:
    status: int  # the program's; negative for a signal
    cpu_seconds: float
    exceeded: str | None  # "time", "clock", "threads" or "output"
    stdout: bytes
    report: bytes  # from the program's process, and so no evidence of a pass
    suite_report: bytes


@dataclass
class Usage:
    """What the present test's processes have used since it began."""

    processes: list[int] = field(default_factory=list)
    progress: int = 0
    began: float = field(default_factory=time.monotonic)
    cpu_before: float = 0.0

    def exceeded(self, cpu_seconds: float, progress: int) -> str | None:
        cpu, threads = 0.0, 0
        for pid in self.processes:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                cpu, threads = cpu + sum(process.cpu_times()[:2]), max(threads, process.num_threads())
        if progress != self.progress:
            self.progress, self.began, self.cpu_before = progress, time.monotonic(), cpu
        if threads > LIMITS.threads:
            return "threads"
        if cpu - self.cpu_before > cpu_seconds:
            return "time"
        return "clock" if time.monotonic() - self.began > LIMITS.clock_times * cpu_seconds else None


class Sandbox:
    def __init__(self, bubblewrap: bool) -> None:
        self._resources = ExitStack()
        try:
            self._start(bubblewrap)
        except BaseException:
            self.close()
            raise

    def _start(self, bubblewrap: bool) -> None:
        keep, folder = self._resources, command.FOLDER
        if not bubblewrap:
            folder = tempfile.mkdtemp(prefix="tandem-sandbox-")
            keep.callback(shutil.rmtree, folder, ignore_errors=True)  # the server may have been first
        self._errors = _memory_file(keep)
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # gives a child's id outside its namespace
        with theirs:
            server = command.server(theirs.fileno())
            self.process = subprocess.Popen(
                command.in_bubblewrap(server) if bubblewrap else server,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                env=command.environment(folder),
                start_new_session=True,
            )
        keep.callback(self._end_process)
        setup = {"folder": folder, "readable": command.readable(), "filter": compiled_filter()}
        self._control.settimeout(REPLY_SECONDS)
        self._control.send(marshal.dumps(setup | {"limits": RESOURCE_LIMITS, "stack_bytes": LIMITS.stack_bytes}))
        message, parts, *_ = self._control.recvmsg(MESSAGE_BYTES, MESSAGE_BYTES)
        self.why_no_landlock: str = self._parsed(message)["why_no_landlock"]
        self.server_id, self._folder = (
            struct.unpack_from("i", data)[0] for _, _, data in sorted(parts, key=lambda part: -part[1])
        )
        keep.callback(os.close, self._folder)
        self._control.settimeout(LOOK_EVERY_SECONDS)

    def close(self) -> None:
        self._resources.close()

    def _end_process(self) -> None:
        self._control.close()
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            with suppress(psutil.NoSuchProcess):
                for process in (*(first := psutil.Process(self.process.pid)).children(recursive=True), first):
                    process.kill()
            self.process.wait()

    def run(self, trial: Trial) -> Outcome:
        with ExitStack() as files:
            null = os.open(os.devnull, os.O_RDWR | os.O_CLOEXEC)
            files.callback(os.close, null)
            report, suite_report = _memory_file(files), _memory_file(files) if trial.suite else null
            stdout = _memory_file(files) if trial.program["kind"] == "script" else null
            tests = len(trial.suite["asserts"]) + 1 if trial.suite else 1
            backstop = math.ceil(trial.cpu_seconds * tests) + 1  # the kernel's, should this process be held up
            with ExitStack() as sent:
                children = [[_job(sent, trial.program), _memory_file(sent, trial.stdin), stdout, report]]
                if trial.suite:
                    requests, replies = _pipe(sent), _pipe(sent)
                    children[0] += [requests[0], replies[1]]
                    children.append([_job(sent, trial.suite), null, null, suite_report, replies[0], requests[1]])
                descriptors = [descriptor for child in children for descriptor in child]
                socket.send_fds(self._control, [marshal.dumps((backstop, len(children[0])))], descriptors)
            endings, exceeded = self._watch(trial.cpu_seconds, suite_report)
            cpu = sum(seconds for _, seconds in endings)
            if self._folder_is_full() or max(os.fstat(each).st_size for each in (stdout, report)) > LIMITS.output_bytes:
                exceeded = "output"
            elif cpu > trial.cpu_seconds * tests:
                exceeded = "time"
            for name in os.listdir(self._folder):
                os.unlink(name, dir_fd=self._folder)
            if not exceeded and any(status == -signal.SIGKILL for status, _ in endings):
                raise SandboxFault("something else killed a test, perhaps for want of memory")  # it cannot itself
            return Outcome(endings[0][0], cpu, exceeded, *map(_content, (stdout, report, suite_report)))

    def _watch(self, cpu_seconds: float, suite_report: int) -> tuple[list[tuple[int, float]], str | None]:
        """Wait for a test to end.

        Return each child's exit status and CPU time, and the limit that stopped them, if one did.
        """
        usage, exceeded, deadline = Usage(), None, math.inf
        while time.monotonic() < deadline:
            try:
                message, parts, *_ = self._control.recvmsg(MESSAGE_BYTES, socket.CMSG_SPACE(CREDENTIALS.size))
            except TimeoutError:
                if not exceeded:
                    progress, is_full = os.fstat(suite_report).st_size, self._folder_is_full(usage.processes)
                    if exceeded := "output" if is_full else usage.exceeded(cpu_seconds, progress):
                        self._control.send(b"stop")
                        deadline = time.monotonic() + REPLY_SECONDS
                continue
            if endings := self._parsed(message).get("endings"):
                if len(usage.processes) < len(endings):
                    raise SandboxFault("a test ended before its program began")
                return endings, exceeded
            usage.processes.append(CREDENTIALS.unpack(parts[0][2])[0])
        raise SandboxFault("the fork server does not answer")

    def _parsed(self, message: bytes) -> dict[str, Any]:
        if not message:
            last_words = _content(self._errors).decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxFault(f"the fork server died{last_words and f': {last_words}'}")
        if "fault" in (content := json.loads(message)):
            raise SandboxFault(f"a test could not be confined: {content['fault']}")
        return content

    def _folder_is_full(self, processes: Sequence[int] = ()) -> bool:
        size = sum(self._deleted_files(processes).values())
        with os.scandir(self._folder) as listing:
            entries = list(islice(listing, LIMITS.files + 1))
        for entry in entries:
            with suppress(FileNotFoundError):
                size += entry.stat().st_size
        return len(entries) > LIMITS.files or size > LIMITS.folder_bytes

    def _deleted_files(self, processes: Sequence[int]) -> dict[int, int]:
        """Return the size of each file that these processes have deleted but still hold open, by its inode."""
        sizes, device = {}, os.fstat(self._folder).st_dev
        for path in (path for pid in processes for path in glob.glob(f"/proc/{pid}/fd/*")):
            with suppress(OSError):  # it has been closed since
                if (found := os.stat(path)).st_dev == device and not found.st_nlink:
                    sizes[found.st_ino] = found.st_size
        return sizes


def _memory_file(owner: ExitStack, content: bytes = b"") -> int:
    """Return a file in memory that holds the content. It is made through libc, as some Pythons lack os.memfd_create."""
    if (descriptor := LIBC.memfd_create(b"tandem", 1)) < 0:  # 1 closes it on exec
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    owner.callback(os.close, descriptor)
    if content and os.pwrite(descriptor, content, 0) < len(content):
        raise SandboxFault("there is no memory for a test's input")
    return descriptor


def _job(owner: ExitStack, job: dict[str, Any]) -> int:
    return _memory_file(owner, marshal.dumps(job))


def _pipe(owner: ExitStack) -> Sequence[int]:
    for end in (ends := os.pipe()):
        owner.callback(os.close, end)
    return ends


def _content(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)
