"""The process that trains. The launcher starts it once the run folder describes the run."""

import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack import fork_server
from tandem_rlvr.tasks.environments.session import close_open_sessions
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.config.for_verl import require_verl_accepts, verl_config
from tandem_rlvr.training.config.trees import typed
from tandem_rlvr.training.launch.supervisor import LauncherLink

HEALTH_CHECK_SECONDS = 5
# What a CPU run's other processes import, beyond what the driver does.
WORKERS_MODULES = (
    "tandem_rlvr.engines.cpu_worker",
    "tandem_rlvr.engines.scheduler",
    "tandem_rlvr.training.backend.worker.sender",
    "verl.workers.rollout.vllm_rollout.utils",
)


def main(make_trainer: Callable[..., Any] | None = None) -> None:
    launcher = LauncherLink()  # before the slow imports, during which the launcher may die
    try:
        _train(launcher, make_trainer)
    except BaseException as error:
        _fail(launcher, error)
    launcher.exit()


def _train(launcher: LauncherLink, make_trainer: Callable[..., Any] | None) -> None:
    import transfer_queue as tq
    from verl.workers.rollout.replica import RolloutReplicaRegistry

    from tandem_rlvr.training.backend import cluster
    from tandem_rlvr.training.backend.judges import ClusterJudges
    from tandem_rlvr.training.backend.senior_server import SeniorReplica
    from tandem_rlvr.training.backend.trainer import Trainer

    if typed(launcher.run.description()["settings"]).forks_workers:
        for module in WORKERS_MODULES:
            import_module(module)
        fork_server.start(launcher.scratch)  # before a user's files load, as those may start threads
    job, launcher.before_exit = Job.of(launcher.run), close_open_sessions
    config = verl_config(job.settings, job.run, job.model_folders)
    require_verl_accepts(config)
    cluster.connect(job.settings, config, job.run, launcher.scratch, launcher.say)
    if job.settings.cluster_address and "code" in job.run.description()["grader"]:
        launcher.say(f"Programs are judged on {(judges := ClusterJudges())}")
        rewards = (replace(reward, verify=judges.verify) for reward in (job.reward, job.validation_reward))
        job = replace(job, reward=next(rewards), validation_reward=next(rewards))
    queue_started = ThreadPoolExecutor().submit(tq.init, config.transfer_queue)
    RolloutReplicaRegistry.register("vllm", lambda: SeniorReplica)
    trainer = (make_trainer or Trainer)(config, job, launcher.say)
    threading.Thread(target=_watch, args=(trainer.engines.check_health, launcher), daemon=True).start()
    trainer.init()
    queue_started.result()
    trainer.fit(trainer.sampler)
    trainer.logger.finish()


def _watch(check_health: Callable[[], None], launcher: LauncherLink) -> None:
    """Check the engines' health until one fails, and then end the run.

    verl would wait for ever for one that dies in a sync.
    """
    try:
        while True:
            time.sleep(HEALTH_CHECK_SECONDS)
            check_health()
    except Exception as error:
        _fail(launcher, error)


def _fail(launcher: LauncherLink, error: BaseException) -> None:
    cause = getattr(error, "cause", None) or error  # Ray wraps what an actor raised
    try:
        traceback.print_exception(error)
    finally:  # the log's disk may be full
        launcher.exit(_in_words(cause))


def _in_words(cause: BaseException) -> str:
    if isinstance(cause, TandemError):
        return str(cause)
    if type(cause).__name__ == "ActorDiedError" and "WorkerDict" in str(cause):
        return "A trainer process died: it was killed, often for want of memory, or its node was lost."
    text = str(cause)  # A long message may name its cause at either end.
    return f"{type(cause).__name__}: {text if len(text) <= 1200 else f'{text[:400]} ... {text[-800:]}'}"


if __name__ == "__main__":
    main()
