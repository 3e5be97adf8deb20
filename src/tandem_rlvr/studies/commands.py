"""The command lines by which a study starts its processes."""

from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

from tandem_rlvr.stack import environment, versions
from tandem_rlvr.stack.fork_server import ServerApart, python_module
from tandem_rlvr.training.launch.processes import usual_cpu_variables

# What training and evaluation import from other packages. Our own modules are left to each command.
LIBRARIES = (
    "ray.dag.compiled_dag_node",
    "verl.trainer.ppo.v1.trainer_base",
    "verl.workers.rollout.vllm_rollout.vllm_async_server",
    "vllm.compilation.backends",
    "vllm.v1.engine.core",
    "vllm.v1.worker.cpu_worker",
)


def python(module: str, server: ServerApart | None = None) -> list[str]:
    """Return the command that runs a module.

    The kernel stops it when we end, even by SIGKILL, so that it frees its folder for the rerun.
    """
    return ["setpriv", "--pdeathsig", "TERM", *python_module(module, server.address if server else None)]


def start_server(variables: Mapping[str, str], folder: Path) -> ServerApart | None:
    """Start the server whose forks run commands that have these variables, and start in this folder.

    Each command is then spared its imports, and still has a process to itself. With the GPU build of vLLM there is no
    server, as CUDA does not survive a fork.
    """
    if versions.vllm_device() != "cpu":
        return None
    with environment.variables_set(variables), chdir(folder):  # A variable may hold a relative path.
        return ServerApart(LIBRARIES, usual_cpu_variables())
