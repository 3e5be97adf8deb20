"""Several ranks, shards and nodes."""

import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from tandem_rlvr.stack.environment import NO_TELEMETRY
from tandem_rlvr.studies.smoke.families import unequal_junior
from tests.support import reference
from tests.support.commands import BIN, environment, read_lines
from tests.support.launches import Launch, listening_on, living, shared_memory
from tests.support.training import tiny_settings


@contextmanager
def two_nodes():
    """A Ray cluster on loopback, whose nodes each have room for one trainer and one junior.

    Ray would swap 127.0.0.1 for the machine's public address, and leaves these two alone.
    """
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    client = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ADDRESS": f"127.0.0.2:{port}"}
    variables = environment(**client | NO_TELEMETRY, HOME=home, RAY_enable_worker_prestart=0, PYTHONUNBUFFERED=1)
    del variables["RAY_ADDRESS"]
    shared = [
        "--block",
        "--num-cpus=5",
        "--num-gpus=2",
        f"--object-store-memory={10**8}",
    ]
    roles = [
        ["--node-ip-address=127.0.0.2", "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"],
        ["--node-ip-address=127.0.0.3", f"--address={client['RAY_ADDRESS']}", "--dashboard-agent-listen-port=0"],
    ]
    nodes = []
    try:
        for number, role in enumerate(roles):
            log = home / f"{number}.log"
            with log.open("w") as output:
                command = [BIN / "ray", "start", *shared, "--min-worker-port=0", "--max-worker-port=0", *role]
                nodes.append(psutil.Popen(command, env=variables, stdout=output, stderr=subprocess.STDOUT))
            while "Ray runtime started" not in log.read_text():
                assert nodes[-1].poll() is None, log.read_text()
                time.sleep(0.2)
        yield client, nodes
    finally:
        for process in living(p for node in living(nodes) for p in [node, *node.children(recursive=True)]):
            process.kill()
        shutil.rmtree(home, ignore_errors=True)


def ours_on(node):
    titles = (" ".join(process.cmdline()) for process in living(node.children(recursive=True)))
    return sorted(found[0] for title in titles if (found := re.search("WorkerDict|(Senior|Frozen)Server|VLLM", title)))


@pytest.mark.full
def test_a_run_spans_two_nodes_and_leaves_the_cluster_as_it_found_it(trained, tiny, tmp_path):
    with two_nodes() as (client, nodes):
        before = shared_memory()
        with Launch(tiny_settings(tmp_path, tiny, NNODES=2, TOTAL_STEPS=1000) | client) as launch:
            launch.wait_for_step(3)
            placed = [ours_on(node) for node in nodes]
            launch.launcher.kill()
            deadline = time.monotonic() + 60
            assert launch.ending().survivors == []
        while (any(map(ours_on, nodes)) or shared_memory() - before) and time.monotonic() < deadline:
            time.sleep(0.5)
        assert ([ours_on(node) for node in nodes], shared_memory() - before) == ([[], []], set())
        assert living(nodes) == nodes
    assert placed == [["FrozenServer", "SeniorServer", "VLLM", "VLLM", "WorkerDict"]] * 2
    assert read_lines(launch.run.rollouts_file(1)) == read_lines(trained.run.rollouts_file(1))
    assert min(row["tandem/entropy_and_kl_rollout_frac"] for row in launch.run.metrics()) < 1
    assert reference.relative_error(tiny[0], launch.run, 2) < 0.01


@pytest.mark.full
def test_an_unequal_pair_is_sharded_over_two_ranks(tiny, tmp_path):
    before, pair = shared_memory(), (tiny[0], unequal_junior(tmp_path / "junior", "llama"))
    with Launch(tiny_settings(tmp_path, pair, TENSOR_PARALLEL=2, SCHEDULE="word")) as launch:
        ending = launch.ending(900)
    run, printed = launch.run, ending.printed
    assert (ending.status, listening_on(launch.sockets)) == (0, {"127.0.0.1"}), printed
    assert shared_memory() - before == set()
    assert "2 trainer(s)" in printed and "tensor parallel 2" in printed
    assert max(row["rollout_corr/k3_kl"] for row in run.metrics()) < 0.02
    assert reference.relative_error(tiny[0], run, 3) < 0.01


@pytest.mark.stack
@pytest.mark.parametrize(
    ("nodes", "fits"),
    [([(2, 4), (2, 4)], True), ([(4, 8)], True), ([(2, 8)], False), ([(2, 3), (2, 3)], False), ([(1, 8)] * 3, False)],
)
def test_a_cluster_without_room_is_refused_and_not_waited_for(dry_run, nodes, fits):
    from tandem_rlvr.training.backend.cluster import shortage

    config = dry_run("tandem_grpo", PROFILE="two-gpu", NNODES=2, ENGINE="relay")
    message = shortage(config, [{"GPU": gpus, "CPU": cpus} for gpus, cpus in nodes])
    assert message is None if fits else "2 more GPU(s) for juniors" in message


@pytest.mark.stack
def test_a_pair_trains_on_every_gpu_and_needs_cores_for_each(dry_run):
    from tandem_rlvr.training.backend.cluster import shortage

    config = dry_run("tandem_grpo", PROFILE="two-gpu", NNODES=2)
    assert shortage(config, [{"GPU": 2, "CPU": 7}] * 2) is None
    assert "2 GPU(s) and 6 CPUs on each of 2 node(s)" in shortage(config, [{"GPU": 2, "CPU": 4}] * 2)
