"""Ray on a machine so busy that its node misses Ray's own limit for starting."""

import sys
import tempfile

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack.environment import LOOPBACK, NO_TELEMETRY
from tests.support.commands import succeed

FIRST_NODE_NEVER_STARTS = """
import pathlib, sys, types, psutil, ray
from ray._private.node import Node
from tandem_rlvr.training.backend import cluster

start_raylet = Node.start_raylet
Node.start_raylet = lambda *arguments, **keywords: setattr(Node, "start_raylet", start_raylet)
one = types.SimpleNamespace(n_gpus_per_node=1, ray_init={})
settings = types.SimpleNamespace(trainer=one, gpus_needed=1, ray_kwargs=one)
cluster._start_private(settings, pathlib.Path(sys.argv[1]), {"env_vars": {}}, print)
print("answer", ray.get(ray.remote(lambda: 42).remote()))
print("stores", sum(each.name() == "gcs_server" and each.status() != "zombie" for each in psutil.Process().children()))
"""


@pytest.mark.full
def test_a_second_try_follows_and_the_first_leaves_nothing():
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as scratch:
        printed = succeed(sys.executable, "-c", FIRST_NODE_NEVER_STARTS, scratch, **NO_TELEMETRY, **LOOPBACK)
    assert "within its limit of 30 s (try 1 of 8)" in printed and "answer 42\nstores 1" in printed


@pytest.mark.stack
def test_after_the_last_try_the_error_says_what_happened(monkeypatch):
    from tandem_rlvr.training.backend import cluster

    def time_out(**arguments):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(cluster.ray, "init", time_out)
    with pytest.raises(TandemError, match=r"did not start in 8 tries. The machine has a load of \d+"):
        cluster._start_patiently({}, print)
