"""A run's engines: starting them, making a cast's members of them, and checking that they hold what they should."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import SoleWriter, Writer
from tandem_rlvr.core.writing.text_relay import TextRelay
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone, Paired, PairedJunior, Pool, Relay
from tandem_rlvr.data.reading.reader import listed
from tandem_rlvr.engines import checksum
from tandem_rlvr.models.model import Model, is_sent_text
from tandem_rlvr.sampling.cast import Member
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.sampling.text_junior import OnlyInTurns, OwnTokens
from tandem_rlvr.training.backend.frozen_engines import FrozenEngines, context_of
from tandem_rlvr.training.backend.servers import RemoteEngine


class RunEngines:
    """The engines of all of a run's roles."""

    def __init__(self, settings: Settings, recipe: Recipe, model_folders: Mapping[str, str]) -> None:
        self.settings, self.recipe, self.model_folders = settings, recipe, model_folders
        self.trained: dict[str, list[RemoteEngine]] = {}  # by role
        self.juniors: list[RemoteEngine] = []  # those of a relay; the paired engine holds its junior itself
        self.served: dict[str, RemoteEngine] = {}  # by further role that never changes
        self.members: dict[str, Member] = {}
        self.in_turns: dict[tuple[str, str], Writer] = {}
        self.frozen = FrozenEngines(settings, model_folders)
        self.text_juniors: dict[str, OwnTokens] = {}  # by their keys in run.json's `models`
        self._junior_fingerprints: list[Any] = []
        self._served_fingerprints: list[Any] = []

    @property
    def seniors(self) -> list[RemoteEngine]:
        return self.trained[self.recipe.senior_role]

    def assemble(self, servers: Mapping[str, Sequence[Any]], senior: Model) -> None:
        """Wait for all engines, and make each role's member of the cast. `servers` has verl's, by trained role."""
        for role, handles in servers.items():
            self.trained[role] = [RemoteEngine(role if len(servers) > 1 else "senior", each) for each in handles]
        frozen = self.frozen.ready(self.seniors)
        self.juniors = [engine for engine in frozen if engine.role not in self.settings.served_roles]
        self.served = {engine.role: engine for engine in frozen if engine.role in self.settings.served_roles}
        seniors = Replicas(self.seniors)
        self.members[self.recipe.senior_role] = _member(self.settings, senior, Alone(seniors), "trained")
        if self.settings.team:
            self._add_junior(senior, seniors)
        for role in (*self.settings.further_trained, *self.served):
            self._add_further_role(role, senior, seniors)

    def _add_junior(self, senior: Model, seniors: Replicas) -> None:
        team, role, vocabulary = self.settings.team, self.recipe.junior_role, Vocabulary(senior.tokenizer)
        assert team and role
        if team.engine == "relay":
            relays, sole_writers = zip(*(self._relay_with(name, senior, seniors) for name in team.juniors), strict=True)
            together, alone = _one_of(relays), _one_of(sole_writers)
        else:
            together, alone = Paired(seniors, team.schedule, vocabulary), PairedJunior(seniors, vocabulary)
        self.members[role] = _member(self.settings, senior, alone, "frozen")
        self.in_turns[self.recipe.senior_role, role] = together

    def _relay_with(self, name: str, senior: Model, seniors: Replicas) -> tuple[Writer, SoleWriter]:
        """Return the writer of the senior in turns with one junior, and that of the junior alone."""
        assert self.settings.team
        # One stray character must not end a run, as the same seeds would bring it back after every restart.
        schedule, vocabulary = self.settings.team.schedule, Vocabulary(senior.tokenizer, is_strict=False)
        junior = Model.find(self.model_folders[name]).as_junior_of(senior)
        engines = Replicas([each for each in self.juniors if each.role == name])
        if not is_sent_text(junior, senior):
            return Relay(seniors, engines, schedule, vocabulary), Alone(engines, by_senior=False)
        context = context_of(self.settings, self.model_folders, name)
        self.text_juniors[name] = OwnTokens(junior, engines, context, is_strict=False)
        ending = senior.tokenizer.eos_token_id
        relay = TextRelay(seniors, self.text_juniors[name], schedule, vocabulary, senior.text, end_of_text_id=ending)
        return relay, OnlyInTurns(junior.name)

    def _add_further_role(self, role: str, senior: Model, seniors: Replicas) -> None:
        settings, own, folder = self.settings, self.settings.roles[role], self.model_folders[role]
        model, engines = (
            Model.find(folder).in_role(own, senior),
            Replicas(self.trained.get(role) or [self.served[role]]),
        )
        alone = Alone(engines, by_senior=own.kind == "trained")
        if own.kind == "trained":
            self.members[role] = _member(settings.of_role(role), model, alone, own.kind)
        elif own.kind == "helper":
            context = context_of(settings, self.model_folders, role)
            self.members[role] = Member(model, alone, own.kind, own.max_prompt, own.max_response, context)
        else:
            assert settings.team
            self.members[role] = _member(settings, senior, alone, own.kind)
            relay = Relay(seniors, engines, settings.team.schedule, Vocabulary(senior.tokenizer))
            self.in_turns[self.recipe.senior_role, role] = relay

    def remember_frozen_weights(self) -> None:
        """Take the fingerprints that `verify` compares with. The frozen engines must be awake."""
        self._junior_fingerprints = _fingerprints(self.juniors)
        self._served_fingerprints = _fingerprints(list(self.served.values()))

    def verify(self, step: int) -> None:
        """Stop the run unless each trained engine holds the weights after `step`, and each frozen one those that it
        loaded.
        """
        for engine in (engine for engines in self.trained.values() for engine in engines):
            if (held := engine.call("weights_step")) != step:
                raise TandemError(
                    f"The {engine.role}'s engine holds the weights of step {held}, not those of step {step}."
                )
        holders = self.seniors if self.settings.engine == "paired" else []
        intact = all(all(engine.call("call_workers", "second_model_is_intact")) for engine in holders)
        if not intact or _fingerprints(self.juniors) != self._junior_fingerprints:
            raise TandemError("The junior's weights have changed and no longer equal its checkpoint.")
        for (role, engine), loaded in zip(self.served.items(), self._served_fingerprints, strict=True):
            if _fingerprints([engine]) != [loaded]:
                raise TandemError(f"The {role}'s weights have changed and no longer equal its checkpoint.")

    def verify_trained(self, sent: Mapping[str, Mapping[str, int]]) -> None:
        """Stop the run unless each trained role's engines hold what its trainer sent. `sent` has those checksums."""
        for role, own in sent.items():
            for engine in self.trained[role]:
                held = engine.call("call_workers", "trained_checksums")
                if not (parts := checksum.differing_parts(own, held)):
                    continue
                if any(not checksum.differing_parts(other, held) for other in sent.values()):
                    raise TandemError(f"The {role}'s engine holds the other model's weights.")
                raise TandemError(
                    f"The {role}'s engine holds other weights than its trainer sent, in {listed(parts, most=3)}."
                )

    def refresh_junior(self, folder: Path, is_present_senior: bool) -> None:
        """Load one of the senior's checkpoints into the junior. A resumed run's senior may have moved on from it."""
        holders = self.juniors or self.seniors
        loaded = [engine.call("call_workers", "load_junior", str(folder)) for engine in holders]
        if not all(engine.call("forget_prompts") for engine in holders):
            raise TandemError("The junior's engine kept a cache that its old weights had computed.")
        wanted = self.seniors[0].call("call_workers", "senior_fingerprint") if is_present_senior else loaded[0]
        if any(held != wanted for held in loaded):
            raise TandemError(f"The junior was refreshed from {folder}, but its weights are not the senior's.")
        self._junior_fingerprints = loaded if self.juniors else []

    def check_health(self) -> None:
        for engine in self.all:
            engine.call("check_health")

    @property
    def all(self) -> list[RemoteEngine]:
        trained = [engine for engines in list(self.trained.values()) for engine in engines]
        return [*trained, *self.juniors, *self.served.values()]


def _member(settings: Settings, model: Model, writer: Any, kind: str) -> Member:
    return Member(model, writer, kind, settings.data.max_prompt_length, settings.data.max_response_length)


def _fingerprints(engines: Sequence[RemoteEngine]) -> list[Any]:
    return [engine.call("call_workers", "weights_fingerprint") for engine in engines]


def _one_of(writers: Sequence[Any]) -> Any:
    return Pool(writers) if len(writers) > 1 else writers[0]
