"""A run's engines: starting the junior, writing through them, and checking that they hold what they should."""

from collections.abc import Sequence
from typing import Any

import ray
from omegaconf import OmegaConf

from tandem_rlvr.engines.options import EngineOptions, extension_arguments, junior_cpu_cache_bytes
from tandem_rlvr.errors import TandemError
from tandem_rlvr.method.replicas import Replicas
from tandem_rlvr.method.rollout import Writer
from tandem_rlvr.method.vocabulary import Vocabulary
from tandem_rlvr.method.writers import Paired, Relay, Solo
from tandem_rlvr.models import Model
from tandem_rlvr.resources.shapes import Shape
from tandem_rlvr.training import settings
from tandem_rlvr.training.servers import FrozenServer, RemoteEngine, result_of
from tandem_rlvr.training.settings import Config

MAX_REQUESTS = 10_000  # Ray's limit on an actor's concurrent calls; the engine does its own queueing


def frozen_options(config: Config) -> EngineOptions:
    """The junior's engine is set up as the senior's is."""
    rollout: Any = OmegaConf.to_container(config.actor_rollout_ref.rollout)
    shared = {name: rollout[name] for name in ("dtype", "max_num_seqs", "max_num_batched_tokens")}
    shared |= {"tensor_parallel_size": rollout["tensor_model_parallel_size"]}
    if settings.device(config) == "cpu":
        folders = config.actor_rollout_ref.model.path, config.tandem.team.junior
        shared["kv_cache_memory_bytes"] = junior_cpu_cache_bytes(*(Shape.of(Model.find(name)) for name in folders))
    ours, given = extension_arguments(settings.device(config)), rollout["engine_kwargs"]["vllm"]
    return EngineOptions(
        model=config.tandem.team.junior,
        device=settings.device(config),
        max_model_len=rollout["max_model_len"],
        eager=rollout["enforce_eager"],
        gpu_memory_share=rollout["gpu_memory_utilization"],
        overrides=shared | {key: value for key, value in given.items() if ours.get(key) != value},
    )


def start_frozen(options: EngineOptions, cards: int) -> tuple[Any, Any]:
    """The actor, and the call that ends once its engine is up."""
    actor = ray.remote(FrozenServer).options(num_cpus=0, num_gpus=cards, max_concurrency=MAX_REQUESTS).remote()
    return actor, actor.start.remote(options)


class Team:
    """The senior's engines, and the junior's if the arm has one."""

    solo: Writer
    writer: Writer

    def __init__(self, config: Config) -> None:
        self.config = config
        self.seniors: list[RemoteEngine] = []
        self.juniors: list[RemoteEngine] = []
        self._starting: list[tuple[Any, Any]] = []
        self._junior_fingerprints: list[Any] = []

    def start_junior(self) -> None:
        """Returns at once, so that the junior loads while the trainer does."""
        cards = self.config.actor_rollout_ref.rollout.tensor_model_parallel_size
        for _ in range(settings.junior_engines(self.config)):
            self._starting.append(start_frozen(frozen_options(self.config), cards))

    def assemble(self, senior_servers: Sequence[Any], tokenizer: Any) -> None:
        self.seniors = [RemoteEngine("senior", server) for server in senior_servers]
        for actor, started in self._starting:
            result_of("junior", started)
            self.juniors.append(RemoteEngine("junior", actor))
        self._junior_fingerprints = self._fingerprint_juniors()
        seniors = Replicas(self.seniors)
        self.solo = self.writer = Solo(seniors)
        if engine := settings.engine(self.config):
            rule = settings.schedule(self.config), Vocabulary(tokenizer)
            self.writer = Relay(seniors, Replicas(self.juniors), *rule) if engine == "relay" else Paired(seniors, *rule)

    def verify(self, step: int) -> None:
        """The senior's engines must hold the weights after `step`, and the junior the ones it started with."""
        for senior in self.seniors:
            if (held := senior.call("weights_step")) != step:
                raise TandemError(f"The senior's engine holds the weights of step {held}, not those of step {step}.")
        holders = self.seniors if settings.engine(self.config) == "paired" else []
        intact = all(all(engine.call("call_workers", "second_model_is_intact")) for engine in holders)
        if not intact or self._fingerprint_juniors() != self._junior_fingerprints:
            raise TandemError("The junior's weights have changed and no longer equal its checkpoint.")

    def check_health(self) -> None:
        for engine in self.seniors + self.juniors:
            engine.call("check_health")

    def _fingerprint_juniors(self) -> list[Any]:
        return [junior.call("call_workers", "weights_fingerprint") for junior in self.juniors]
