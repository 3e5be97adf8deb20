"""Under the GPU lock: what vLLM makes of every engine's settings. Run as a program: MODEL LAUNCHES_JSON OUT."""

import asyncio
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

from tandem_rlvr.core.files import write_json
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.config.for_verl import require_verl_accepts
from tandem_rlvr.training.launch import launcher, supervisor
from tests.support.training import for_verl


def described(config):
    from vllm import envs
    from vllm.platforms import current_platform
    from vllm.utils.import_utils import resolve_obj_by_qualname
    from vllm.v1.sample.ops.topk_topp_sampler import flashinfer_sampler_supported

    worker = resolve_obj_by_qualname(config.parallel_config.worker_cls)
    return {
        "platform": current_platform.device_type,
        "worker": worker.__module__,
        "scheduler": config.scheduler_config.get_scheduler_cls().__name__,
        "architecture": config.model_config.architecture,
        "dtype": str(config.model_config.dtype),
        "runner_v2": config.use_v2_model_runner,
        "async": config.scheduler_config.async_scheduling,
        "cuda_graphs": config.compilation_config.cudagraph_mode.name,
        "prefix_caching": config.cache_config.enable_prefix_caching,
        "sleeps": config.model_config.enable_sleep_mode,
        "share": config.cache_config.gpu_memory_utilization,
        "batch": [config.scheduler_config.max_num_seqs, config.scheduler_config.max_num_batched_tokens],
        "shards": config.parallel_config.tensor_parallel_size,
        "autotunes": config.kernel_config.enable_flashinfer_autotune,
        "linear_attention": config.additional_config.get("gdn_prefill_backend"),
        "deep_gemm": envs.VLLM_USE_DEEP_GEMM,
        "flashinfer": flashinfer_sampler_supported() or bool(config.compilation_config.pass_config.fuse_allreduce_rms),
    }


class Resolved(BaseException):
    """Carries the settings out from where the engine would have started."""


def resolved(start):
    from vllm.v1.engine.async_llm import AsyncLLM

    def stop(self, vllm_config, *arguments, **keywords):
        raise Resolved(described(vllm_config))

    # Triton finds no GPU behind the stand-ins, and vLLM would then do without runner V2.
    with patch.object(AsyncLLM, "__init__", stop), patch("vllm.config.vllm.HAS_TRITON", True):
        try:
            asyncio.run(start)
        except Resolved as found:
            return found.args[0]


def senior_server(config):
    """verl's own, up to its engine. Of Ray it needs only a few names."""
    from verl.workers.rollout.replica import RolloutMode

    from tandem_rlvr.training.backend.senior_server import SeniorServer

    models = config.actor_rollout_ref
    shards = models.rollout.tensor_model_parallel_size
    with patch("ray.get_runtime_context"), patch("ray.util.get_node_ip_address", lambda: "127.0.0.1"):
        return SeniorServer(models.rollout, models.model, RolloutMode.HYBRID, [None] * shards, 0, 0, shards, 1, "0,1")


def training(arm, variables):
    from tandem_rlvr.training.backend.frozen_engines import frozen_options
    from tandem_rlvr.training.backend.servers import FrozenServer

    with patch.dict(os.environ, variables), patch.object(supervisor, "run_driver") as run_driver:
        run = launcher.train(arm, [])
        os.environ.update(run_driver.call_args.args[2])
        config, job = for_verl(run), Job.of(run)
        require_verl_accepts(config)
        engines = {"senior": resolved(senior_server(config).launch_server())}
        if job.settings.junior_engines:
            engines["junior"] = resolved(FrozenServer().start([frozen_options(job.settings, job.model_folders)]))
    return engines


def evaluation(model, log):
    kinds = {"solo": {}, "paired": {"second": model}, "scoring": {"scoring": True}}
    return {name: resolved(LocalEngines(log, 4096).start(model, **options)) for name, options in kinds.items()}


if __name__ == "__main__":
    out = Path(sys.argv[3])
    found = {name: training(arm, variables) for name, (arm, variables) in json.loads(sys.argv[2]).items()}
    write_json(out, found | {"evaluation": evaluation(Model.find(sys.argv[1]), out.with_suffix(".log"))})
