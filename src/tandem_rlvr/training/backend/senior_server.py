"""verl's vLLM server, which receives the trainer's weights, made to answer our requests too."""

from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from tandem_rlvr.engines.vllm_engine import VllmEngine
from tandem_rlvr.training.backend.servers import ServesEngine
from tandem_rlvr.training.config.for_verl import server_prefix


class SeniorServer(vLLMHttpServer, ServesEngine):
    async def run_server(self, args: Any) -> None:
        await super().run_server(args)
        self.served = [VllmEngine(self.engine)]

    async def weights_step(self) -> int | None:
        return self.global_steps


class SeniorReplica(vLLMReplica):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.server_class = ray.remote(SeniorServer)

    def _get_server_name_prefix(self) -> str:
        return server_prefix(self.config)
