from vllm.v1.worker import gpu_worker

from tandem_rlvr.engines.paired_worker import PairsModels


class Worker(PairsModels, gpu_worker.Worker):
    def sleep(self, level: int = 1) -> None:
        """Once it has slept, vLLM asserts that the whole card's free memory has not fallen.

        Another job on the card can break that. A cache of fixed size (GPU_CACHE_MB) says that there may be one.
        """
        try:
            super().sleep(level)
        except AssertionError as error:
            if not (self.cache_config.kv_cache_memory_bytes and "increased after sleeping" in str(error)):
                raise
