"""A senior's partner: finding it, checking the pair, and starting their writer."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import WHOLE_TURNS, Schedule
from tandem_rlvr.core.writing.text_relay import TextRelay, TextWriter
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.person import Person
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.sampling.cast import Member, RunningModels
from tandem_rlvr.sampling.local import JUNIOR, SENIOR, running_team
from tandem_rlvr.sampling.text_junior import OwnTokens, context_for, require_same_thinking

Junior = Model | Endpoint | Person


def find_juniors(names: str, requests_at_once: int) -> list[Junior]:
    found: list[Junior] = []
    for name in [names] if Path(names).expanduser().is_dir() else map(str.strip, names.split(",")):
        if re.search("@https?://", name):
            found.append(Endpoint(name, requests_at_once))
        elif re.match("https?://", name):
            raise TandemError("An endpoint needs its model's name before it, as in my-model@http://localhost:8000/v1.")
        elif name.partition(":")[0] == "person" and not Path(name).is_dir():
            found.append(Person(name))
        elif name:
            found.append(Model.find(name))
    if len({junior.revision for junior in found}) < max(1, len(found)):
        raise TandemError("The list of juniors is empty, or has the same one twice.")
    return found


@dataclass(frozen=True)
class Pairing:
    """A senior, a junior that suits it, and how the two take turns."""

    senior: Model
    junior: Junior
    schedule: Schedule
    engine: str  # relay, paired or text

    @classmethod
    def checked(
        cls, senior: Model, junior: Junior, schedule: Schedule, engine: str, allow_vocab_mismatch: bool
    ) -> "Pairing":
        if isinstance(junior, Model) and _shares_ids(senior, junior, allow_vocab_mismatch):
            if schedule.name == "paragraph" and engine == "paired":
                raise TandemError("The paragraph handoff caps its rounds, which only the relay engine does. Use relay.")
            chosen, _ = choose_engine(engine, schedule, why_not_paired(senior, junior), for_relay="it can cap rounds")
            return cls(senior, junior, schedule, chosen)
        if engine == "paired":
            raise TandemError(f"The paired engine needs the senior's token ids, and {junior.name} has to be sent text.")
        if isinstance(junior, Person) and schedule.name not in ("paragraph", WHOLE_TURNS):
            raise TandemError(f"A person writes a paragraph at a time, and cannot follow the schedule {schedule}.")
        if isinstance(junior, Endpoint) and senior.thinking:
            raise TandemError("An endpoint's template rewrites half-written thoughts. Evaluate it with THINKING=0.")
        if isinstance(junior, Model):
            junior = replace(junior, thinking=senior.thinking)
            require_same_thinking(senior, junior)
        return cls(senior, junior, schedule, "text")

    @property
    def max_rounds(self) -> int | None:
        return protocol.MAX_ROUNDS if self.schedule.name == "paragraph" else None

    @property
    def readers_of_ids(self) -> list[Model]:
        return [self.senior, self.junior] if self.engine != "text" and isinstance(self.junior, Model) else [self.senior]

    async def require_ready(self, plan: Plan) -> None:
        if isinstance(self.junior, Endpoint):
            await self.junior.check()
        elif isinstance(self.junior, Model):
            self.junior.prompt_ids([item.problem.messages for item in plan.items])

    @property
    def max_turns(self) -> int | None:
        return self.max_rounds and 2 * self.max_rounds

    @asynccontextmanager
    async def running(self, engines: LocalEngines, plan: Plan) -> AsyncIterator[RunningModels]:
        """Start the pair's engines, for episodes in which the roles SENIOR and JUNIOR write in turns."""
        senior, junior, judge = self.senior, self.junior, plan.selection.reward
        if isinstance(junior, Model) and self.engine != "text":
            async with running_team(
                engines, senior, junior, self.schedule, self.engine, judge, self.max_turns
            ) as models:
                yield models
            return
        async with AsyncExitStack() as stack:
            stack.enter_context(engines)
            other: TextWriter
            if isinstance(junior, Model):
                context = context_for(junior, plan.longest_text)
                seniors, juniors = await engines.apart([senior, junior], [None, context])
                other = OwnTokens(junior, juniors, context)
            elif isinstance(junior, Endpoint):
                await stack.enter_async_context(junior)
                seniors, other = Replicas(await engines.replicas(senior)), junior
            else:
                seniors, other = Replicas([await engines.start(senior)]), junior
            relay = TextRelay(seniors, other, self.schedule, Vocabulary(senior.tokenizer), senior.text, self.max_turns)
            at_once = 1 if isinstance(junior, Person) else engines.requests_at_once
            yield RunningModels(
                {SENIOR: Member(senior, Alone(seniors))}, judge, {(SENIOR, JUNIOR): relay}, None, at_once
            )


def _shares_ids(senior: Model, junior: Model, names_may_differ: bool) -> bool:
    if names_may_differ:
        require_same_token_ids(senior, junior, names_may_differ)
        return True
    return senior.vocabulary_hash == junior.vocabulary_hash and senior.end_of_text_ids == junior.end_of_text_ids
