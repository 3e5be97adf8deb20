"""A run's engines: starting the junior, writing through them, and checking that they hold what they should."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.recipe import Helper, Recipe, Role, Trained
from tandem_rlvr.core.responses import Judge, Sampler
from tandem_rlvr.core.settings import HELPERS, VERIFIER, Settings
from tandem_rlvr.core.speaker import Speaker
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Paired, Pool, Relay, Solo
from tandem_rlvr.engines import checksum
from tandem_rlvr.engines.options import EngineOptions, junior_cpu_cache_bytes
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.tasks.reading.reader import listed
from tandem_rlvr.training.backend.servers import FrozenServer, RemoteEngine, result_of

HELPERS_ROOM = 2048  # tokens
MAX_REQUESTS = 10_000  # Ray's limit on an actor's concurrent calls; the engine does its own queueing


def frozen_options(settings: Settings, model_folders: Mapping[str, str], role: str = "junior") -> EngineOptions:
    """A junior's engine is set up as the senior's is. Those of a pool divide its share of a card."""
    rollout, juniors = settings.rollout, len(settings.team.juniors) if settings.team and role not in HELPERS else 1
    shared = {name: getattr(rollout, name) for name in ("dtype", "max_num_seqs", "max_num_batched_tokens")}
    shared |= {"tensor_parallel_size": rollout.tensor_model_parallel_size}
    if settings.device == "cpu":
        shapes = (Shape.of(Model.find(model_folders[each])) for each in ("senior", role))
        shared["kv_cache_memory_bytes"] = junior_cpu_cache_bytes(*shapes)
        shared["distributed_executor_backend"] = "uni" if rollout.tensor_model_parallel_size == 1 else "mp"
    return EngineOptions(
        model=model_folders[role],
        device=settings.device,
        max_model_len=_helpers_context(settings, model_folders[role]) if role in HELPERS else rollout.max_model_len,
        eager=rollout.enforce_eager,
        gpu_memory_share=rollout.gpu_memory_utilization / juniors,
        overrides=shared | rollout.engine_kwargs["vllm"],
    )


def _helpers_context(settings: Settings, folder: str) -> int:
    """It reads a whole exchange of the senior's, perhaps in shorter tokens, and then writes."""
    wanted = 2 * settings.rollout.max_model_len + HELPERS_ROOM
    return min(wanted, Model.find(folder).config.get("max_position_embeddings", wanted))


def start_frozen(members: list[EngineOptions], cards: int) -> tuple[Any, Any]:
    """The actor, and the call that ends once its engines are up."""
    actor = ray.remote(FrozenServer).options(num_cpus=0, num_gpus=cards, max_concurrency=MAX_REQUESTS).remote()
    return actor, actor.start.remote(members)


class Team:
    """The senior's engines, and the junior's if the recipe has one."""

    solo: Writer
    junior_solo: Writer
    in_turns: Writer
    verifier_solo: Writer

    def __init__(self, settings: Settings, model_folders: Mapping[str, str]) -> None:
        self.settings, self.model_folders = settings, model_folders
        self.seniors: list[RemoteEngine] = []
        self.juniors: list[RemoteEngine] = []
        self._junior_roles = list(settings.team.juniors) if settings.team else []
        self.helpers: list[RemoteEngine] = []
        self.verifiers: list[RemoteEngine] = []  # of a second trained model
        self._starting_helpers: dict[str, tuple[Any, Any]] = {}
        self._starting: list[tuple[Any, Any]] = []
        self._junior_fingerprints: list[Any] = []

    def start_junior(self) -> None:
        """Returns at once, so that the junior loads while the trainer does."""
        cards = self.settings.rollout.tensor_model_parallel_size
        for _ in range(self.settings.junior_engines):
            members = [frozen_options(self.settings, self.model_folders, role) for role in self._junior_roles]
            self._starting.append(start_frozen(members, cards))
        for role in self.settings.served_helpers:
            self._starting_helpers[role] = start_frozen(
                [frozen_options(self.settings, self.model_folders, role)], cards
            )

    def seat_verifier(self, servers: Sequence[Any]) -> None:
        self.verifiers = [RemoteEngine(VERIFIER, server) for server in servers]
        self.verifier_solo = Solo(Replicas(self.verifiers))

    def assemble(self, senior_servers: Sequence[Any], tokenizer: Any) -> None:
        self.seniors = [RemoteEngine("senior", server) for server in senior_servers]
        for actor, started in self._starting:
            result_of("junior", started)
            self.juniors += [RemoteEngine(role, actor, member) for member, role in enumerate(self._junior_roles)]
        for role, (actor, started) in self._starting_helpers.items():
            result_of(role, started)
            self.helpers.append(RemoteEngine(role, actor))
        self._junior_fingerprints, self._helper_fingerprints = _fingerprints(self.juniors), _fingerprints(self.helpers)
        seniors = Replicas(self.seniors)
        self.solo = self.in_turns = Solo(seniors)
        if team := self.settings.team:
            vocabulary = Vocabulary(tokenizer)
            if team.engine == "relay":
                juniors = [Replicas([each for each in self.juniors if each.role == role]) for role in team.juniors]
                self.in_turns = _one_of([Relay(seniors, junior, team.schedule, vocabulary) for junior in juniors])
                self.junior_solo = _one_of([Solo(junior, by_senior=False) for junior in juniors])
            else:
                self.in_turns = Paired(seniors, team.schedule, vocabulary)
                self.junior_solo = Paired(seniors, Schedule("bernoulli", senior_probability=0), vocabulary)

    def writers(self, recipe: Recipe) -> dict[frozenset[str], Writer]:
        """For each role alone, and for the two together."""
        if not recipe.has_second_trained:
            return self._writers_of(recipe.roles)
        first = self._writers_of({name: role for name, role in recipe.roles.items() if name != VERIFIER})
        return first | ({frozenset([VERIFIER]): self.verifier_solo} if self.verifiers else {})

    def _writers_of(self, roles: Mapping[str, Role]) -> dict[frozenset[str], Writer]:
        roles = {
            name: role for name, role in roles.items() if (self.settings.team and role != Helper()) or role == Trained()
        }
        alone = {
            frozenset([name]): self.solo if isinstance(role, Trained) else self.junior_solo
            for name, role in roles.items()
        }
        return {frozenset(roles): self.in_turns} | alone

    def speakers(self, judge: Judge) -> dict[str, Speaker]:
        """The helpers, by role."""
        return {
            engine.role: Speaker(
                Sampler(Model.find(folder := self.model_folders[engine.role]).as_trained(), judge),
                Solo(Replicas([engine]), by_senior=False),
                _helpers_context(self.settings, folder),
            )
            for engine in self.helpers
        }

    def verify(self, step: int) -> None:
        """The senior's engines must hold the weights after `step`, and a junior those that it last loaded."""
        for engine in self.seniors + self.verifiers:
            if (held := engine.call("weights_step")) != step:
                raise TandemError(
                    f"The {engine.role}'s engine holds the weights of step {held}, not those of step {step}."
                )
        holders = self.seniors if self.settings.engine == "paired" else []
        intact = all(all(engine.call("call_workers", "second_model_is_intact")) for engine in holders)
        if not intact or _fingerprints(self.juniors) != self._junior_fingerprints:
            raise TandemError("The junior's weights have changed and no longer equal its checkpoint.")
        if _fingerprints(self.helpers) != self._helper_fingerprints:
            raise TandemError("A helper's weights have changed and no longer equal its checkpoint.")

    def verify_trained(self, sent: Mapping[str, Mapping[str, int]]) -> None:
        """Each trained model's engines must hold what its trainer sent. `sent` has those checksums, by role."""
        for (role, own), engines in zip(sent.items(), (self.seniors, self.verifiers), strict=False):
            for engine in engines:
                held = engine.call("call_workers", "trained_checksums")
                if not (parts := checksum.differing_parts(own, held)):
                    continue
                if any(not checksum.differing_parts(other, held) for other in sent.values()):
                    raise TandemError(f"The {role}'s engine holds the other model's weights.")
                raise TandemError(
                    f"The {role}'s engine holds other weights than its trainer sent, in {listed(parts, most=3)}."
                )

    def refresh_junior(self, folder: Path, is_present_senior: bool) -> None:
        """Gives the junior one of the senior's saves. A resumed run's senior may have moved on from it."""
        holders = self.juniors or self.seniors
        loaded = [engine.call("call_workers", "load_junior", str(folder)) for engine in holders]
        if not all(engine.call("forget_prompts") for engine in holders):
            raise TandemError("The junior's engine kept a cache that its old weights had computed.")
        wanted = self.seniors[0].call("call_workers", "senior_fingerprint") if is_present_senior else loaded[0]
        if any(held != wanted for held in loaded):
            raise TandemError(f"The junior was refreshed from {folder}, but its weights are not the senior's.")
        self._junior_fingerprints = loaded if self.juniors else []

    def check_health(self) -> None:
        for engine in self.engines:
            engine.call("check_health")

    @property
    def engines(self) -> list[RemoteEngine]:
        return self.seniors + self.verifiers + self.juniors + self.helpers


def _fingerprints(engines: Sequence[RemoteEngine]) -> list[Any]:
    return [engine.call("call_workers", "weights_fingerprint") for engine in engines]


def _one_of(writers: Sequence[Writer]) -> Writer:
    return Pool(writers) if len(writers) > 1 else writers[0]
