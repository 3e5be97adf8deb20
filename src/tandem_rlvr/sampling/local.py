"""Starting the models of some roles on this machine's own engines, for all that is not training."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tandem_rlvr.core.responses import Judge
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.rollout import SoleWriter, Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone, PairedJunior, Relay
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.cast import Member, RunningModels

SENIOR, JUNIOR = "senior", "junior"  # the roles of a team that no recipe has named


@dataclass(frozen=True)
class ModelToStart:
    model: Model
    kind: str = "trained"
    # If this is given, its engines hold so many tokens, and a response gets what its prompt leaves of them.
    context_tokens: int | None = None


@asynccontextmanager
async def running_apart(
    engines: LocalEngines,
    roles: Mapping[str, ModelToStart],
    judge: Judge,
    schedule: Schedule | None = None,
    settings: Settings | None = None,
) -> AsyncIterator[RunningModels]:
    """Run each role's model in engines of its own. Roles with the same weights share them, unless they take turns.

    The first role can take turns with each frozen one, by relay.
    """
    weights = {
        name: (each.model.revision, each.model.configs_hash, name if each.kind == "frozen" else None)
        for name, each in roles.items()
    }
    sharing = {key: [roles[name] for name in roles if weights[name] == key] for key in weights.values()}
    models = [some[0].model for some in sharing.values()]
    contexts = [max(each.context_tokens or engines.context_tokens for each in some) for some in sharing.values()]
    with engines:
        started = dict(zip(sharing, await engines.apart(models, contexts), strict=True))
        replicas = {name: started[key] for name, key in weights.items()}
        members = {
            name: Member(
                each.model, Alone(replicas[name], each.kind == "trained"), each.kind, context_tokens=each.context_tokens
            )
            for name, each in roles.items()
        }
        senior, in_turns = next(iter(roles)), dict[tuple[str, str], Writer]()
        for junior in (name for name, each in roles.items() if each.kind == "frozen"):
            vocabulary = Vocabulary(roles[senior].model.tokenizer)
            in_turns[senior, junior] = Relay(replicas[senior], replicas[junior], schedule or Schedule(), vocabulary)
        yield RunningModels(members, judge, in_turns, settings, engines.requests_at_once)


@asynccontextmanager
async def running_team(
    engines: LocalEngines,
    senior: Model,
    junior: Model,
    schedule: Schedule,
    engine: str,
    judge: Judge,
    max_turns: int | None = None,
) -> AsyncIterator[RunningModels]:
    """Run two models that share token ids, as the roles SENIOR and JUNIOR, on the relay or the paired engine."""
    with engines:
        together = await engines.team(senior, junior, schedule, engine)
        junior_alone: SoleWriter
        if isinstance(together, Relay):
            together.max_turns = max_turns
            seniors, junior_alone = together.seniors, Alone(together.juniors, by_senior=False)
        else:
            seniors, junior_alone = together.engines, PairedJunior(together.engines, together.vocabulary)
        # The junior has the senior's tokenizer here, so it is given the senior's prompts, as it is in their turns.
        members = {SENIOR: Member(senior, Alone(seniors)), JUNIOR: Member(senior, junior_alone, "frozen")}
        yield RunningModels(members, judge, {(SENIOR, JUNIOR): together}, episodes_at_once=engines.requests_at_once)
