import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tandem_rlvr.stack.environment import CORES_LOCK, STARTUP_FOLDER
from tandem_rlvr.stack.fork_server import ServerApart, python_module
from tests.support.commands import environment

PROGRAM = """
import multiprocessing, os, pathlib, sys, time
import psutil
from tandem_rlvr.stack import fork_server

def report(pipe, status):
    pipe.send(("colorsys" in sys.modules, os.environ["LATER"], os.getcwd(), os.getpid()))
    time.sleep(100 * (status is None))
    sys.exit(status)

if __name__ == "__main__":
    import colorsys
    fork_server.start(pathlib.Path.cwd())
    (server,) = psutil.Process().children()
    os.environ["LATER"] = "set"
    os.chdir("/")
    spawning = multiprocessing.get_context("spawn")
    for status in (0, 3, None):
        ours, theirs = spawning.Pipe()
        child = spawning.Process(target=report, args=(theirs, status))
        child.start()
        theirs.close()
        *seen, fork = ours.recv()
        if status is None:
            child.kill()
        child.join()
        print(*seen, fork != child.pid, child.exitcode, ours.poll(20))  # the pipe ends when the fork does
    server.kill()
"""


def test_a_fork_has_the_servers_imports_and_the_clients_files_variables_and_fate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("f")
    (folder / "main.py").write_text(PROGRAM)
    variables = environment(PYTHONPATH=STARTUP_FOLDER)
    printed = subprocess.check_output(
        [sys.executable, folder / "main.py"], cwd=folder, env=variables, text=True, timeout=60
    )
    assert printed.splitlines() == [f"True set / True {status} True" for status in (0, 3, -9)]


COMMAND = """
import json, os, signal, sys, time
import numpy
from tandem_rlvr.stack import fork_server

never_closed = open("notes.txt", "w")
never_closed.write("kept")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
seen = {"imported": "colorsys" in sys.modules, "draw": numpy.random.random(), "pid": os.getpid()}
seen |= {"session": os.getsid(0), "origin": fork_server.origin_for(json.loads(sys.argv[2]))}
print(json.dumps(seen), flush=True)
time.sleep(float(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    (folder / "command.py").write_text(COMMAND)
    return ServerApart(["numpy.random", "no_such_module", "colorsys"], {"PYTHONPATH": str(folder), "THREADS": "1"})


@pytest.fixture
def start(server, tmp_path):
    def start(seconds=0, needs=None, **how):
        command = [*python_module("command", server.address), str(seconds), json.dumps(needs or {})]
        client = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, **how)
        with client.stdout:
            return client, json.loads(client.stdout.readline())

    return start


def test_a_command_has_the_servers_imports_but_its_own_random_numbers_and_loses_nothing_that_it_wrote(start, tmp_path):
    (first, one), (second, other) = start(), start()
    assert (first.wait(20), second.wait(20)) == (0, 0)
    assert one["imported"] and one["draw"] != other["draw"]
    assert (tmp_path / "notes.txt").read_text() == "kept"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 7), (signal.SIGKILL, -signal.SIGKILL)])
@pytest.mark.parametrize("to_the_client", [True, False])
def test_a_signal_to_either_process_ends_both_as_it_would_end_one(start, number, status, to_the_client):
    client, seen = start(60)
    fork = psutil.Process(seen["pid"])
    os.kill(client.pid if to_the_client else fork.pid, number)
    assert client.wait(20) == status
    fork.wait(20)


def test_the_fork_of_a_sessions_leader_leads_a_session_too(start):
    """A driver kills its whole session, which must not be the server's."""
    client, seen = start(start_new_session=True)
    assert client.wait(20) == 0 and seen["session"] == seen["pid"]


@pytest.mark.parametrize(
    ("needs", "is_served"),
    [({"THREADS": "1", CORES_LOCK: "any"}, True), ({"THREADS": "2"}, False), ({"THREADS": "1", "MORE": "1"}, False)],
)
def test_a_server_is_used_again_only_under_the_variables_that_its_imports_saw(start, server, needs, is_served):
    client, seen = start(needs=needs)
    assert client.wait(20) == 0 and seen["origin"] == (server.address if is_served else None)


def test_a_server_that_is_dropped_leaves_nothing():
    before = set(psutil.Process().children())
    server = ServerApart([], {})
    folder, (process,) = Path(server.address).parent, set(psutil.Process().children()) - before
    del server
    assert not process.is_running() and not folder.exists()


def test_a_command_whose_server_is_gone_says_so(tmp_path):
    ended = subprocess.run(python_module("this", str(tmp_path / "gone")), capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.startswith("error: The process that this one was to be forked from")
