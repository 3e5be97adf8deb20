"""The Slurm example, with stand-ins for the programs that it calls."""

import signal
import subprocess
import time

import pytest

from tandem_rlvr.core.locations import CHECKOUT
from tests.support.commands import BIN, environment


@pytest.fixture
def job(tmp_path):
    calls = tmp_path / "calls"
    calls.touch()

    def submit(training, nodes=1, **site):
        bodies = {"tandem": f'echo "on $NNODES at $RAY_ADDRESS until $SLURM_JOB_END_TIME" >>{calls}; {training}'}
        bodies |= {"squeue": "echo 1900000000", "container": 'shift; exec "$@"'}
        for name in ("tandem", "scontrol", "srun", "ray", "squeue", "container"):
            (tmp_path / name).write_text(f'#!/bin/bash\necho {name} "$@" >>{calls}\n{bodies.get(name, "")}\n')
            (tmp_path / name).chmod(0o755)
        (tmp_path / "python").symlink_to((BIN / "python").resolve())
        slurm = {"JOB_ID": 42, "JOB_NUM_NODES": nodes, "SUBMIT_DIR": CHECKOUT, "CPUS_PER_TASK": 16}
        variables = environment(**{f"SLURM_{name}": value for name, value in slurm.items()}, SLURMD_NODENAME="first")
        variables |= {"TANDEM_ENV_BIN": str(tmp_path), "PATH": f"{tmp_path}:{variables['PATH']}", "TMPDIR": tmp_path}
        variables |= site
        return subprocess.Popen(["bash", CHECKOUT / "train/slurm.sbatch", "kl_reg", "a.b=c"], env=variables), calls

    return submit


def test_at_the_time_limit_it_stops_the_run_and_then_requeues(job, tmp_path):
    running = f"trap 'echo stopped >>{tmp_path}/calls; exit 1' TERM; sleep 0.2; touch {tmp_path}/up"
    batch, calls = job(f"{running}; while sleep 0.05; do :; done")
    while not (tmp_path / "up").exists():
        assert batch.poll() is None
        time.sleep(0.02)
    batch.send_signal(signal.SIGUSR1)
    assert batch.wait(10) == 0
    assert calls.read_text().splitlines()[-2:] == ["stopped", "scontrol requeue 42"]


def test_on_several_nodes_it_starts_ray_and_a_failed_run_is_not_requeued(job):
    batch, calls = job("sleep 0.2; exit 3", nodes=3)
    assert batch.wait(10) == 3
    for expected in (
        "ray start --head --port=20042",
        "srun --nodes=2 --ntasks=2 --cpus-per-task=16",
        "train kl_reg a.b=c",
        "on 3 at first:20042",
    ):
        assert expected in calls.read_text()
    assert "scontrol" not in calls.read_text()


def test_every_command_follows_the_sites_setup_and_runs_under_its_prefix(job):
    site = {"JOB_SETUP": "export LOADED=gcc$NOT_SET", "JOB_PREFIX": "container 'my image.sif'"}
    batch, calls = job("sleep 0.2; [[ $LOADED == gcc ]]", nodes=2, **site)
    assert batch.wait(10) == 0
    for command in ("/tandem train kl_reg", "/ray start --head", "/ray start --address"):
        assert any("container my image.sif" in line and command in line for line in calls.read_text().splitlines())
    assert "until 1900000000" in calls.read_text()  # which an older Slurm does not export
