"""The engines of a run, as Ray actors: the senior inside verl's own server, and a junior that verl never touches."""

from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Completion, Request
from tandem_rlvr.engines.options import EngineOptions
from tandem_rlvr.engines.vllm_engine import VllmEngine


class Place(NamedTuple):
    """Where an engine runs."""

    node_id: str
    gpus: str  # as in CUDA_VISIBLE_DEVICES


class ServesEngine:
    """The methods of a Ray actor that holds engines. Only a pool of juniors has more than one `member`."""

    served: list[VllmEngine]

    async def complete(self, request: Request, member: int = 0) -> Completion:
        return await self.served[member].generate(request)

    async def score(self, prompt_ids: list[int], token_ids: list[int], body: int, member: int = 0) -> list[float]:
        return await self.served[member].score(prompt_ids, token_ids, body)

    async def cache_tokens(self, member: int = 0) -> int:
        return self.served[member].cache_tokens

    async def call_workers(self, method: str, *arguments: Any, member: int = 0) -> list[Any]:
        return await self.served[member].call_workers(method, *arguments)

    async def forget_prompts(self, member: int = 0) -> bool:
        return await self.served[member].llm.reset_prefix_cache()

    async def check_health(self, member: int = 0) -> None:
        await self.served[member].llm.check_health()


class FrozenServer(ServesEngine):
    """Holds engines that load their weights from disk. It has no route by which the trainer's could arrive."""

    async def start(self, members: list[EngineOptions]) -> None:
        """Start the engines one after another, since each measures the free memory of the GPUs that they share."""
        self.served = [await VllmEngine.start(options) for options in members]

    async def sleep(self) -> None:
        """Free the GPU for an update. The weights go to host memory, and the caches are emptied."""
        for engine in self.served:
            await engine.llm.sleep(level=1)

    async def wake(self) -> None:
        for engine in self.served:
            await engine.llm.wake_up()


class RemoteEngine:
    """An engine in a Ray actor, as the driver sees it."""

    def __init__(self, role: str, actor: Any, member: int = 0) -> None:
        self.role, self.actor = role, actor
        self._which = {"member": member} if member else {}
        self.cache_tokens = self.call("cache_tokens")

    async def generate(self, request: Request) -> Completion:
        return await self._awaited(self.actor.complete, request)

    async def score(self, prompt_ids: list[int], token_ids: list[int], body: int = 0) -> list[float]:
        return await self._awaited(self.actor.score, prompt_ids, token_ids, body)

    async def _awaited(self, method: Any, *arguments: Any) -> Any:
        try:
            return await method.remote(*arguments, **self._which)
        except RayError as error:
            raise failure_of(self.role, error) from error

    def call(self, method: str, *arguments: Any) -> Any:
        return result_of(self.role, getattr(self.actor, method).remote(*arguments, **self._which))


def result_of(role: str, call: Any) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        raise failure_of(role, error) from error


def failure_of(role: str, error: RayError) -> TandemError:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return TandemError(f"The {role}'s engine failed: {type(cause).__name__}: {str(cause).strip()[:400]}")
