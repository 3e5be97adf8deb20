"""Isolation, limits and faults, on marker files and listeners of the tests' own."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil
import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.tasks.code import judge
from tandem_rlvr.tasks.code.sandbox import command, probe, worker
from tandem_rlvr.tasks.code.sandbox.pool import Pool
from tandem_rlvr.tasks.code.sandbox.worker import SandboxFault, Trial
from tests.support.commands import BIN, environment, run, write_lines
from tests.support.launches import living
from tests.support.programs import asserts, fenced, judged, prints

BURN = "from time import process_time as now\ndef burn(s):\n    end = now() + s\n    while now() < end: pass\n"


@pytest.fixture(params=["bubblewrap", "landlock"])
def mode(request):
    if request.param == "bubblewrap" and (why := command.why_no_bubblewrap()):
        pytest.skip(f"no bubblewrap: {why}")
    return request.param


@pytest.fixture
def pool(mode):
    with closing(Pool(mode, 2)) as pool:
        yield pool


@pytest.fixture
def half_a_second(monkeypatch):
    monkeypatch.setattr(judge, "Trial", partial(Trial, cpu_seconds=0.5))


def sandboxed(parent=None):
    found = []
    for process in living(psutil.Process(parent).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found += [process] if "inside.server" in " ".join(process.cmdline()) else []
    return found


def running_test(parent=None, busy_seconds=0):
    """Waits for a test's process, which alone has a limit on descriptors of 64. Any may end while it is looked at."""
    for _ in range(6000):
        for process in sandboxed(parent):
            with suppress(psutil.NoSuchProcess):
                if process.rlimit(psutil.RLIMIT_NOFILE) == (64, 64) and sum(process.cpu_times()[:2]) >= busy_seconds:
                    return process
        time.sleep(0.01)
    raise AssertionError("no test began")


def test_a_program_reaches_nothing_outside(pool, mode, tmp_path, monkeypatch):
    assert mode in pool.layers and "seccomp" in pool.layers
    (marker := tmp_path / "marker").write_text("marker")
    before, path = marker.stat(), str(marker)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as local,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        attempts = [
            f"open({path!r}).read()",
            f"open({path!r}, 'a')",
            f"open({path + '2'!r}, 'w')",
            f"os.open({path!r}, os.O_RDONLY | os.O_TRUNC)",
            f"os.listdir({str(tmp_path)!r})",
            *(f"os.{name}({path!r}, {value})" for name, value in (("chmod", 0), ("truncate", 0), ("utime", (0, 0)))),
            *(f"os.{name}({path!r}, 'here')" for name in ("rename", "link", "symlink")),
            f"os.remove({path!r})",
            f"os.chown({path!r}, 1, 1)",
            "open(os.__file__, 'a')",
            f"socket.create_connection({listener.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({local.getsockname()!r})",
            f"socket.socketpair()[0].connect({local.getsockname()!r})",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
            f"os.kill({bystander.pid}, 9)",
            f"fcntl.fcntl(0, fcntl.F_SETOWN, {bystander.pid})",
            f"open('/proc/{bystander.pid}/environ')",
            f"open('/proc/{bystander.pid}/fd/0')",
            "os.fork()",
            "os.execv(sys.executable, ['python', '-c', ''])",
            "mmap.mmap(-1, 4096)",
            "os.mkdir('folder')",
        ]
        program = "import fcntl, mmap, os, socket\ntry:\n    {}\nexcept OSError:\n    print('refused')"
        assert [each for each in attempts if not judged(program.format(each), prints("refused"), pool).correct] == []
        assert bystander.poll() is None
        for each in (listener, local):
            each.setblocking(False)
            with pytest.raises(BlockingIOError):
                each.accept()
    assert (marker.stat().st_ctime_ns, sorted(os.listdir(tmp_path))) == (before.st_ctime_ns, ["marker", "s"])
    assert judged("import os\nprint('HOME' in os.environ or 'PATH' in os.environ)", prints("False"), pool).correct


def test_a_program_cannot_open_its_suites_descriptors_or_raise_its_limits(pool):
    tests = asserts("import os", "assert f([f'/proc/{os.getpid()}/fd/{n}' for n in range(64)]) == []")
    opens = "def f(paths):\n  for p in paths:\n    try: return open(p, 'a').name\n    except OSError: pass\n  return []"
    assert judged(opens, tests, pool).correct
    raises = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))\nbytes(2 << 30)"
    assert judged(raises, prints("7"), pool).status == "memory_limit"


def test_without_namespaces_landlock_takes_over(tmp_path):
    if why := command.why_no_bubblewrap():
        pytest.skip(f"no bubblewrap: {why}")
    barred = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    program = "from tandem_rlvr.tasks.task import isolation; print(isolation(['code']))"
    assert run(*barred, sys.executable, "-c", program).stdout == "{'sandbox': ['landlock', 'seccomp']}\n"
    assert "which fails on" in run(*barred, sys.executable, "-c", program, CODE_SANDBOX="bubblewrap").stderr


def test_a_bubblewrap_that_knows_no_size_is_still_used(tmp_path):
    if why := command.why_no_bubblewrap():
        pytest.skip(f"no bubblewrap: {why}")
    older = f"""#!/bin/sh
    case " $* " in
        " --help ") {shutil.which("bwrap")} --help | grep -v -e --size ;;
        *" --size "*) echo "bwrap: Unknown option --size" >&2; exit 1 ;;
        *) exec {shutil.which("bwrap")} "$@" ;;
    esac"""
    (tmp_path / "bwrap").write_text(older)
    (tmp_path / "bwrap").chmod(0o755)
    program = "from tandem_rlvr.tasks.task import isolation; print(isolation(['code']))"
    ended = run(sys.executable, "-c", program, PATH=f"{tmp_path}:{os.environ['PATH']}", CODE_SANDBOX="bubblewrap")
    assert "bubblewrap" in ended.stdout, ended.stderr


def test_a_node_that_fails_its_probe_runs_no_code_unless_told_to(monkeypatch, capsys, tmp_path):
    readable = command.readable()
    monkeypatch.setattr(command, "readable", lambda: [*readable, str(tmp_path)])
    monkeypatch.setattr(probe.tempfile, "tempdir", str(tmp_path))
    with pytest.raises(TandemError, match=r"(?s)can read a file outside\. So no code is run.*CODE_SANDBOX=unsafe"):
        Pool("landlock", 1)
    with closing(Pool("unsafe", 1)) as pool:
        assert judged("print(7)", prints("7"), pool).correct
    assert "It runs all the same" in capsys.readouterr().err


def test_time_is_cpu_time_for_each_test_and_follows_the_reference(pool, half_a_second):
    status = lambda *arguments, **columns: judged(*arguments, pool, **columns).status  # noqa: E731
    ignoring = "import signal\nfor s in (14, 15, 24, 27): signal.signal(s, signal.SIG_IGN)\nwhile True: pass"
    assert status(ignoring, prints("7")) == status("def f():\n    while 1: pass", asserts("assert f()")) == "time_limit"
    assert status("import time\ntime.sleep(0.8)\nprint(7)", prints("7")) == "passed"
    assert status(f"{BURN}def f(): burn(0.3)", asserts(*["assert not f()"] * 3)) == "passed"
    slow = f"{BURN}burn(0.7)\nprint(7)"
    assert [status(slow, prints("7"), code=f"{BURN}burn({n})") for n in (0, 0.3)] == ["time_limit", "passed"]


def test_a_program_that_waits_is_tried_again_alone(pool, monkeypatch):
    monkeypatch.setattr(judge, "Trial", partial(Trial, cpu_seconds=0.1))
    free, run_once = [], worker.Sandbox.run
    monkeypatch.setattr(worker.Sandbox, "run", lambda *given: free.append(pool._idle.qsize()) or run_once(*given))
    assert judged("import time\ntime.sleep(999)", prints("7"), pool).status == "time_limit"
    assert free == [1, 0]


@contextmanager
def busy_cores():
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in [*os.sched_getaffinity(0)] * 2]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_busy_cores_change_no_verdict(half_a_second):
    programs = [f"{BURN}burn({seconds})\nprint(7)" for seconds in (0, 0.4, 0.6)]
    with busy_cores():
        assert [judged(each, prints("7")).status for each in programs] == ["passed", "passed", "time_limit"]


@pytest.mark.parametrize("victim", ["server", "test"])
def test_a_killed_process_is_replaced_and_the_program_judged_again(pool, victim):
    with ThreadPoolExecutor(1) as thread:
        verdict = thread.submit(judged, "import time\ntime.sleep(1)\nprint(7)", prints("7"), pool)
        test = running_test()
        (test.parent() if victim == "server" else test).kill()
        assert verdict.result().correct and not living([test])


def test_a_fault_that_lasts_stops_the_judging(pool, monkeypatch):
    tries = []

    def failing(self, trial):
        tries.append(self.process.pid)
        raise SandboxFault("no luck")

    monkeypatch.setattr(worker.Sandbox, "run", failing)
    with pytest.raises(TandemError, match=r"infrastructure_error.*no luck"):
        judged("print(7)", prints("7"), pool)
    assert len(set(tries)) == 3


def test_a_killed_judge_leaves_no_process_and_no_file(mode, tmp_path):
    row = {"response": fenced("open('a', 'w').close()\nwhile True: pass"), "tests": prints("7")}
    file, scratch = write_lines(tmp_path / "rows.jsonl", [row]), tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        [BIN / "tandem", "grade", file], env=environment(TMPDIR=scratch, CODE_SANDBOX=mode)
    ) as grader:
        running_test(grader.pid, busy_seconds=0.2)
        started = sandboxed(grader.pid)
        grader.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while (living(started) or os.listdir(scratch)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (living(started), os.listdir(scratch)) == ([], [])


def test_judging_leaks_no_descriptor_and_no_process(pool):
    def held():
        return psutil.Process().num_fds(), sorted(process.num_fds() for process in sandboxed())

    before = held()
    for source, tests in [("print(7)", prints("7")), ("def f(): 1 / 0", asserts("assert f()"))] * 20:
        judged(source, tests, pool)
    assert held() == before
