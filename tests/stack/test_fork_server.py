import subprocess
import sys

from tandem_rlvr.stack.environment import STARTUP_FOLDER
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
