"""The engines of a run's frozen models: their options, their GPUs, and their sleep on GPUs that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN
from tandem_rlvr.engines.options import EngineOptions, junior_cpu_cache_bytes
from tandem_rlvr.models.model import Model, is_sent_text
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.sampling.text_junior import context_for
from tandem_rlvr.training.backend.servers import FrozenServer, Place, RemoteEngine, result_of

HELPERS_ROOM = 2048  # tokens that a helper may write by default, beyond what it reads
MAX_REQUESTS = 10_000  # Ray's limit on an actor's concurrent calls; the engine does its own queueing
KEEP_VISIBLE_DEVICES = (
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"  # or Ray hides all GPUs from an actor that has none
)


def frozen_options(settings: Settings, model_folders: Mapping[str, str], role: str = "junior") -> EngineOptions:
    """Return the options of a frozen model's engine, which follow the senior's. A pool's engines divide one share."""
    rollout = settings.rollout
    juniors = len(settings.team.juniors) if settings.team and role not in settings.roles else 1
    shared = {name: getattr(rollout, name) for name in ("dtype", "max_num_seqs", "max_num_batched_tokens")}
    shared |= {"tensor_parallel_size": rollout.tensor_model_parallel_size}
    if settings.device == "cpu":
        shapes = (Shape.of(Model.find(model_folders[each])) for each in ("senior", role))
        shared["kv_cache_memory_bytes"] = junior_cpu_cache_bytes(*shapes)
        shared["distributed_executor_backend"] = "uni" if rollout.tensor_model_parallel_size == 1 else "mp"
    elif settings.shares_gpus:
        shared["enable_sleep_mode"] = True
    return EngineOptions(
        model=model_folders[role],
        device=settings.device,
        max_model_len=context_of(settings, model_folders, role),
        eager=rollout.enforce_eager,
        gpu_memory_share=settings.frozen_share / juniors,
        overrides=shared | rollout.engine_kwargs["vllm"],
    )


def context_of(settings: Settings, model_folders: Mapping[str, str], role: str) -> int:
    """Return the context of a frozen role's engine.

    By default a helper can read a whole exchange of the senior's, which counts twice, as its tokens may be shorter.
    """
    own, seniors = settings.roles.get(role), settings.rollout.max_model_len
    model, senior = (Model.find(model_folders[each]) for each in (role, "senior"))
    if own and own.kind == "helper":
        wanted = (own.max_prompt or 2 * seniors) + (own.max_response or HELPERS_ROOM) + CONTEXT_MARGIN
        return min(wanted, model.context_tokens)
    senior = senior.with_template(settings.tandem.chat_template)
    return context_for(model, seniors) if is_sent_text(model.as_junior_of(senior), senior) else seniors


def start_frozen(members: list[EngineOptions], **placement: Any) -> tuple[Any, Any]:
    """Start a Ray actor for these engines. Return it, and the call that ends once they are up."""
    actor = ray.remote(FrozenServer).options(num_cpus=0, max_concurrency=MAX_REQUESTS, **placement).remote()
    return actor, actor.start.remote(members)


class FrozenEngines:
    """Starts a relay's juniors, and the engine of each further role that never changes."""

    def __init__(self, settings: Settings, model_folders: Mapping[str, str]) -> None:
        self._settings, self._model_folders = settings, model_folders
        juniors = list(settings.team.juniors) if settings.team else []
        self._roles_by_actor = [juniors] * settings.junior_engines + [[role] for role in settings.served_roles]
        self._actors: list[Any] = []
        self._starts: list[Any] = []

    def start_on_own_gpus(self) -> None:
        """Start the engines without waiting, so that they load while the trainer does."""
        for roles in () if self._settings.shares_gpus else self._roles_by_actor:
            self._start(roles, num_gpus=self._settings.rollout.tensor_model_parallel_size)

    def ready(self, seniors: Sequence[RemoteEngine]) -> list[RemoteEngine]:
        """Return all the engines once they are up. Those that share the GPUs of these seniors are left asleep.

        Each of those measures the GPU's free memory as it starts, so it starts while all the others sleep.
        """
        engines: list[RemoteEngine] = []
        for position, roles in enumerate(self._roles_by_actor):
            if self._settings.shares_gpus:
                place: Place = seniors[position % len(seniors)].call("place")
                self._start(
                    roles,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(place.node_id, soft=False),
                    runtime_env={"env_vars": {KEEP_VISIBLE_DEVICES: "1", "CUDA_VISIBLE_DEVICES": place.gpus}},
                )
            result_of(roles[0], self._starts[position])
            engines += [RemoteEngine(role, self._actors[position], member) for member, role in enumerate(roles)]
            if self._settings.shares_gpus:
                result_of(roles[0], self._actors[position].sleep.remote())
        return engines

    def _start(self, roles: Sequence[str], **placement: Any) -> None:
        members = [frozen_options(self._settings, self._model_folders, role) for role in roles]
        actor, started = start_frozen(members, **placement)
        self._actors.append(actor)
        self._starts.append(started)

    def sleep(self) -> None:
        self._on_shared_gpus("sleep")

    def wake(self) -> None:
        self._on_shared_gpus("wake")

    def _on_shared_gpus(self, method: str) -> None:
        """Call a method of each actor that shares a trainer's GPUs."""
        for roles, actor in zip(self._roles_by_actor, self._actors if self._settings.shares_gpus else (), strict=False):
            result_of(roles[0], getattr(actor, method).remote())
