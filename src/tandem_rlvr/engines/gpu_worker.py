from vllm.v1.worker import gpu_worker

from tandem_rlvr.engines.paired_worker import PairsModels


class Worker(PairsModels, gpu_worker.Worker):
    pass
