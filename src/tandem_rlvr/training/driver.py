"""The process that trains. The launcher starts it once the run folder describes the run."""

import json
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from omegaconf import OmegaConf, open_dict

from tandem_rlvr.engines.options import extension_arguments
from tandem_rlvr.errors import TandemError
from tandem_rlvr.runs import RunFolder
from tandem_rlvr.training import settings
from tandem_rlvr.training.settings import Config
from tandem_rlvr.training.supervisor import Lifeline

HEALTH_CHECK_SECONDS = 5


def verl_config(run: RunFolder) -> Config:
    """The run's settings, pointed at the very files that the launcher checked."""
    description = run.description()
    config: Config = OmegaConf.create(json.loads(json.dumps(description["settings"])))  # as plain dicts
    OmegaConf.set_struct(config, True)
    config.actor_rollout_ref.model.path = description["models"]["senior"]["folder"]
    if config.tandem.team:
        config.tandem.team.junior = description["models"]["junior"]["folder"]
    config.data.train_files = str(run.problems_file("train"))
    config.data.val_files = str(run.problems_file("validation"))
    saved = run.saved_steps()
    config.trainer.resume_mode = "resume_path" if saved else "disable"
    config.trainer.resume_from_path = str(run.resume_state(saved[-1])) if saved else None
    models = config.actor_rollout_ref
    if models.model.lora_rank:
        models.actor.checkpoint.save_contents.remove("hf_model")  # our engine saves the merged weights instead
    for engine in (models.actor.fsdp_config, models.ref.fsdp_config):
        if models.rollout.dtype == "float32" and "mixed_precision" not in engine:
            OmegaConf.update(engine, "mixed_precision.param_dtype", "fp32", force_add=True)
    optim = models.actor.optim
    if settings.fuses_optimizer(config):
        optim.override_optimizer_config = {**(optim.override_optimizer_config or {}), "fused": True}
    second_model = config.tandem.team.junior if settings.engine(config) == "paired" else None
    ours = extension_arguments(settings.device(config), second_model, models.rollout.tensor_model_parallel_size)
    engines = models.rollout.engine_kwargs
    with open_dict(engines):
        engines.vllm = OmegaConf.merge(ours, engines.vllm)
    return config


def validate(config: Config) -> None:
    """verl's own checks."""
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)


def main(make_trainer: Callable[..., Any] | None = None) -> None:
    lifeline = Lifeline()  # before the slow imports, during which the launcher may die
    try:
        _train(lifeline, make_trainer)
    except BaseException as error:
        _fail(lifeline, error)
    lifeline.exit()


def _train(lifeline: Lifeline, make_trainer: Callable[..., Any] | None) -> None:
    """Start-up is mostly processes importing torch and vLLM, so the queue starts beside our own imports."""
    import transfer_queue as tq

    from tandem_rlvr.training import cluster

    config = verl_config(lifeline.run)
    cluster.connect(config, lifeline.run, lifeline.scratch)
    queue_started = ThreadPoolExecutor().submit(tq.init, config.transfer_queue)

    from verl.workers.rollout.replica import RolloutReplicaRegistry

    from tandem_rlvr.training.senior_server import SeniorReplica
    from tandem_rlvr.training.trainer import Trainer

    validate(config)
    RolloutReplicaRegistry.register("vllm", lambda: SeniorReplica)
    trainer = (make_trainer or Trainer)(config, lifeline.run, lifeline.say)
    threading.Thread(target=_watch, args=(trainer.team.check_health, lifeline), daemon=True).start()
    trainer.init()
    queue_started.result()
    trainer.fit(trainer.agent_loop)
    trainer.logger.finish()


def _watch(check_health: Callable[[], None], lifeline: Lifeline) -> None:
    """verl waits for ever for an engine that dies during a weight sync."""
    try:
        while True:
            time.sleep(HEALTH_CHECK_SECONDS)
            check_health()
    except Exception as error:
        _fail(lifeline, error)


def _fail(lifeline: Lifeline, error: BaseException) -> None:
    cause = getattr(error, "cause", None) or error  # Ray wraps what an actor raised
    try:
        traceback.print_exception(error)
    finally:  # the log's disk may be full
        lifeline.exit(_in_words(cause))


def _in_words(cause: BaseException) -> str:
    if isinstance(cause, TandemError):
        return str(cause)
    if type(cause).__name__ == "ActorDiedError" and "WorkerDict" in str(cause):
        return "A trainer process died: it was killed, often for want of memory, or its node was lost."
    return f"{type(cause).__name__}: {str(cause)[-800:]}"


if __name__ == "__main__":
    main()
