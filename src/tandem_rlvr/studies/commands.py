"""The command lines by which a study starts its processes."""

from collections.abc import Mapping

from tandem_rlvr.stack import environment, fork_server, versions
from tandem_rlvr.training.launch.processes import usual_cpu_variables

# What training and evaluation import from other packages. Our own modules are left to each command.
LIBRARIES = (
    "verl.trainer.ppo.v1.trainer_base",
    "verl.workers.rollout.vllm_rollout.vllm_async_server",
    "vllm.v1.engine.core",
    "vllm.v1.worker.cpu_worker",
)


def python(module: str, server: str | None = None) -> list[str]:
    """Return the command that runs a module.

    The kernel stops it when we end, even by SIGKILL, so that it frees its folder for the rerun.
    """
    return ["setpriv", "--pdeathsig", "TERM", *fork_server.python_module(module, server)]


def start_server(variables: Mapping[str, str]) -> str | None:
    """Start the server whose forks run commands that have these variables, and return its address.

    Each command is then spared its imports, and still has a process to itself. With the GPU build of vLLM there is no
    server, as CUDA does not survive a fork.
    """
    if versions.vllm_device() != "cpu":
        return None
    with environment.variables_set(variables):
        at_import = {**variables, **usual_cpu_variables()}
    return fork_server.start_apart(LIBRARIES, frozenset(at_import.items()))
