from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler
from vllm.v1.worker.cpu_worker import CPUWorker

from tandem_rlvr.engines.cpu_sampler import OneDrawSampler
from tandem_rlvr.engines.paired_worker import PairsModels


class Worker(PairsModels, CPUWorker):
    def init_device(self) -> None:
        super().init_device()
        self.use_one_draw_sampler(True)

    def use_one_draw_sampler(self, wanted: bool) -> None:
        sampler = OneDrawSampler if wanted else TopKTopPSampler
        self.model_runner.sampler.topk_topp_sampler = sampler(self.model_config.logprobs_mode)

    def determine_available_memory(self) -> int:
        if self.model_config.enforce_eager and self.cache_config.kv_cache_memory_bytes:
            return self.cache_config.kv_cache_memory_bytes  # skips a long warm-up pass that only compilation needs
        return super().determine_available_memory()
