from vllm.v1.worker import gpu_worker

from tandem_rlvr.engines.paired_worker import PairsModels


class GpuWorker(PairsModels, gpu_worker.Worker):
    def sleep(self, level: int = 1) -> None:
        """Free the engine's memory, and tolerate another job on the same GPU.

        After sleeping, vLLM asserts that the GPU's free memory has not fallen, which another job can make false. A
        cache of fixed size (GPU_CACHE_MB) says that there may be such a job.
        """
        try:
            super().sleep(level)
        except AssertionError as error:
            if not (self.cache_config.kv_cache_memory_bytes and "increased after sleeping" in str(error)):
                raise
