"""Ray for a run: a private cluster that contacts no other host, or the one at RAY_ADDRESS."""

import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from omegaconf import DictConfig, OmegaConf
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.runs.folder import RunFolder, models_of
from tandem_rlvr.stack import environment, hardware

CPUS_PER_TRAINER = 3  # what verl's placement groups reserve
QUEUE_CPUS = 2  # for TransferQueue's controller and storage
QUEUE_ACTOR = {"name": "TransferQueueController", "namespace": "transfer_queue"}
OBJECT_STORE_BYTES = 1 << 30  # only requests and batch metadata pass through it
SETTLING_SECONDS = 30  # for nodes to join, or a killed run's actors to leave
START_ATTEMPTS = 8
Say = Callable[[str], None]


def connect(settings: Settings, verl_config: DictConfig, run: RunFolder, scratch: Path, say: Say) -> None:
    runtime = get_ppo_ray_runtime_env(verl_config)
    runtime["env_vars"]["TRANSFER_QUEUE_ENABLE"] = "1"
    # Ray puts its driver's folder first on every worker's import path, where a user's h2.py would replace a package.
    with chdir(scratch):
        if settings.cluster_address:
            _join(settings, run, runtime)
        else:
            _start_private(settings, scratch, runtime, say)


def _with_users(settings: Settings, ours: dict[str, Any]) -> Any:
    theirs = {key: value for key, value in settings.ray_kwargs.ray_init.items() if value is not None}
    return OmegaConf.to_container(OmegaConf.merge(ours, theirs))


def _start_private(settings: Settings, scratch: Path, runtime: dict[str, Any], say: Say) -> None:
    """Start a Ray cluster for this run alone.

    Even with usage statistics off, Ray asks cloud metadata addresses unless its home holds a cluster file. So its
    daemons get a home that does. Our own actors, and this process, keep the user's.
    """
    home = runtime["env_vars"]["HOME"] = str(Path.home())
    arguments = {
        "address": "local",
        "include_dashboard": False,
        "num_cpus": CPUS_PER_TRAINER * settings.trainer.n_gpus_per_node + 8,  # logical; too few would hang
        "num_gpus": settings.gpus_needed,
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": str(scratch),
        "runtime_env": runtime,
    }
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ["HOME"] = str(scratch)
    os.environ["VLLM_RPC_BASE_PATH"] = str(scratch)  # so that its sockets go with the run
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else kept in a home that the actors do not share
    try:
        _start_patiently(_with_users(settings, arguments), say)
    finally:
        os.environ["HOME"] = home


def _start_patiently(arguments: dict[str, Any], say: Say) -> None:
    """Start Ray, and try again if it times out.

    Its limit of 30 seconds has no setting, and a later try finds files cached.
    """
    others = set(psutil.Process().children(recursive=True))
    for attempt in range(1, START_ATTEMPTS + 1):
        try:
            ray.init(**arguments)
            return
        except Exception as error:  # Ray raises this very class
            if "timed out during startup" not in str(error):
                raise
        for process in set(psutil.Process().children(recursive=True)) - others:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        ray.shutdown()
        say(f"Ray did not start within its limit of 30 s (try {attempt} of {START_ATTEMPTS}).")
    raise TandemError(
        f"Ray did not start in {START_ATTEMPTS} tries. The machine has a load of {os.getloadavg()[0]:.0f}, and this "
        f"job has {len(os.sched_getaffinity(0))} cores. Give it more, or install the environment on a faster disk."
    )


def _join(settings: Settings, run: RunFolder, runtime: dict[str, Any]) -> None:
    """Join the cluster at RAY_ADDRESS.

    Its workers have their node's environment, so the engines' variables go with the job.
    """
    runtime["env_vars"] |= {name: os.environ[name] for name in json.loads(os.environ[environment.WORKER_VARIABLES])}
    ray.init(**_with_users(settings, {"runtime_env": runtime}))
    deadline = time.monotonic() + SETTLING_SECONDS
    while obstacle := _obstacle(settings):
        if time.monotonic() > deadline:
            raise TandemError(f"The Ray cluster at {settings.cluster_address} {obstacle}")
        time.sleep(1)
    paths = [str(run.description_file), *(model["folder"] for model in models_of(run.description()).values())]
    check = ray.remote(num_cpus=0)(_check_node)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if _has_gpus(node))
    ray.get([check.options(scheduling_strategy=place).remote(settings.device, paths) for place in places])


def _has_gpus(node: dict[str, Any]) -> bool:
    return node["Alive"] and "GPU" in node["Resources"]


def _obstacle(settings: Settings) -> str | None:
    if QUEUE_ACTOR in ray.util.list_named_actors(all_namespaces=True):
        return "is running another verl job. A cluster has one TransferQueue, so the two would mix their rollouts."
    hosts = {node["NodeManagerAddress"] for node in ray.nodes() if _has_gpus(node)}
    if settings.on_loopback and len(hosts) > 1 and not all(host.startswith("127.") for host in hosts):
        return "spans several machines, and a loopback address keeps a run to one. Give the head's own address."
    return shortage(settings, list(ray._private.state.available_resources_per_node().values()))


def shortage(settings: Settings, free_by_node: list[dict[str, float]]) -> str | None:
    """Return what the cluster lacks for this run, or None. Ray itself would wait for it for ever."""
    trainers, groups = settings.trainer.n_gpus_per_node, settings.trainer.nnodes
    junior_size = settings.rollout.tensor_model_parallel_size
    juniors = (settings.gpus_needed - settings.trainers) // junior_size  # that have GPUs of their own
    nodes = [(int(node.get("GPU", 0)), int(node.get("CPU", 0))) for node in free_by_node]
    unplaced, room_for_juniors = groups, 0
    for gpus, cpus in nodes:
        placed = min(unplaced, min(gpus, cpus // CPUS_PER_TRAINER) // trainers)
        unplaced -= placed
        room_for_juniors += (gpus - placed * trainers) // junior_size
    cpus_needed = CPUS_PER_TRAINER * trainers * groups + QUEUE_CPUS
    if not unplaced and room_for_juniors >= juniors and sum(cpus for _, cpus in nodes) >= cpus_needed:
        return None
    frozen = "frozen models" if settings.served_roles else "juniors"
    found = ", ".join(f"{gpus} GPU(s) and {cpus} CPU(s)" for gpus, cpus in nodes)
    return (
        f"has too little free. Its nodes have {found}. "
        f"The run needs {trainers} GPU(s) and {CPUS_PER_TRAINER * trainers} CPUs on each of {groups} node(s), "
        f"{juniors * junior_size} more GPU(s) for {frozen}, and {QUEUE_CPUS} more CPUs."
    )


def _check_node(device: hardware.Device, paths: list[str]) -> None:
    node = f"The node {ray.util.get_node_ip_address()}"
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise TandemError(f"{node} cannot see {missing[0]}. Put CKPT_ROOT and HF_HOME on a shared file system.")
    try:
        environment.require_stack(device)
    except TandemError as error:
        raise TandemError(f"{node} is not ready: {error}") from error
