"""A senior's partner: finding it, checking the pair, and starting their writer."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.thinking import COMMON_MARKS
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import WHOLE_TURNS, Schedule
from tandem_rlvr.core.writing.text_relay import TextRelay, TextWriter
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.own_tokens import OwnTokens
from tandem_rlvr.evaluation.partners.person import Person
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.sampling.cast import Member, RunningModels
from tandem_rlvr.sampling.local import JUNIOR, SENIOR, running_team

Junior = Model | Endpoint | Person
OWN_TOKENS_ROOM = 4  # times the senior's longest text, as a junior may need more tokens for the same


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
            _require_same_thinking(senior, junior)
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
                context = OWN_TOKENS_ROOM * plan.longest_text
                context = min(context, junior.config.get("max_position_embeddings", context))
                seniors, juniors = await engines.apart([senior, junior], [None, context])
                other = OwnTokens(junior, juniors, context)
            elif isinstance(junior, Endpoint):
                await stack.enter_async_context(junior)
                seniors, other = Replicas(await engines.replicas(senior)), junior
            else:
                seniors, other = Replicas([await engines.start(senior)]), junior
            chats = {tuple(item.prompt_ids): item.problem.messages for item in plan.items}
            relay = TextRelay(
                seniors, other, self.schedule, Vocabulary(senior.tokenizer), senior.text, chats, self.max_turns
            )
            at_once = 1 if isinstance(junior, Person) else engines.requests_at_once
            yield RunningModels(
                {SENIOR: Member(senior, Alone(seniors))}, judge, {(SENIOR, JUNIOR): relay}, None, at_once
            )


def _require_same_thinking(senior: Model, junior: Model) -> None:
    """Raise TandemError unless a junior that is sent text would recognise the senior's thinking after its own
    template.
    """
    ours, theirs = senior.decoder, junior.decoder
    if theirs.opening and not ours.opening:
        raise TandemError(
            f"The chat template of {junior.name} opens a thought, and that of {senior.name} does not, so the junior "
            "would take the whole answer for thinking. Choose a junior whose template opens none."
        )
    is_plain = all(each.marks.items() <= COMMON_MARKS.items() and not each.has_special_marks for each in (ours, theirs))
    are_shared = not theirs.marks or bool(ours.marks.keys() & theirs.marks.keys())
    if (senior.thinking or ours.opening) and not (is_plain and are_shared):
        raise TandemError(
            f"{senior.name} and {junior.name} mark their thinking differently, or with special tokens, which text "
            "cannot carry from one to the other. Choose a junior with the senior's tokenizer, or set THINKING=0."
        )


def _shares_ids(senior: Model, junior: Model, names_may_differ: bool) -> bool:
    if names_may_differ:
        require_same_token_ids(senior, junior, names_may_differ)
        return True
    return senior.vocabulary_hash == junior.vocabulary_hash and senior.end_of_text_ids == junior.end_of_text_ids
