"""verl's vLLM server, which receives the trainer's weights, made to answer our requests through Ray alone."""

import os
from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica
from vllm.engine.arg_utils import AsyncEngineArgs

from tandem_rlvr.engines.vllm_engine import VllmEngine
from tandem_rlvr.training.backend.servers import Place, ServesEngine
from tandem_rlvr.training.config.for_verl import server_prefix


class SeniorServer(vLLMHttpServer, ServesEngine):
    _failure: Exception | None = None

    async def run_server(self, args: Any) -> None:
        """Start the engine without verl's HTTP server, which any user of the node could reach.

        vLLM's API key would not do, as it guards only some of the routes that generate text.
        """
        self.served = [await VllmEngine.from_arguments(AsyncEngineArgs.from_cli_args(args))]
        self.engine = self.served[0].llm
        self._server_port = self._master_port  # verl tells its replicas apart by address. Nothing listens on this one

    async def collective_rpc(self, *arguments: Any, **keywords: Any) -> None:
        """Keep the error of a weight sync for the health check. The trainer would wait for ever, and never see it."""
        try:
            await super().collective_rpc(*arguments, **keywords)
        except Exception as error:
            self._failure = error
            raise

    async def check_health(self, member: int = 0) -> None:
        if self._failure:
            raise self._failure
        await super().check_health(member)

    async def place(self) -> Place:
        return Place(ray.get_runtime_context().get_node_id(), os.environ.get("CUDA_VISIBLE_DEVICES", ""))

    async def weights_step(self) -> int | None:
        return self.global_steps


class SeniorReplica(vLLMReplica):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.server_class = ray.remote(SeniorServer)

    def _get_server_name_prefix(self) -> str:
        return server_prefix(self.config)
