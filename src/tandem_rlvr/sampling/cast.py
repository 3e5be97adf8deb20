"""The `Cast`, through which an episode has the models of a recipe's roles write, score and be graded."""

import asyncio
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from tandem_rlvr.core.errors import EnvironmentFault, TandemError
from tandem_rlvr.core.interaction import Interaction
from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.responses import Grade, Judge, Response, Tokenizer
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN, Sampling, SamplingUntil
from tandem_rlvr.core.writing.rollout import Rollout, SoleWriter, Writer
from tandem_rlvr.core.writing.schedules import ChatTurn
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.playing import Play
from tandem_rlvr.tasks.environments.environment import SeededEnvironment


@dataclass(frozen=True)
class Member:
    """The model of one role, in its running engines."""

    tokenizer: Tokenizer
    writer: SoleWriter
    kind: str = "trained"  # or "frozen" or "helper", as the role was declared
    max_prompt: int | None = None  # A longer prompt gets no response.
    max_response: int | None = None  # Asking for more is an error. By default a response has the episode's budget.
    context_tokens: int | None = None  # A response's budget is cut to what its prompt leaves of this.


@dataclass(frozen=True)
class RunningModels:
    """All that the casts of many episodes share: the roles' models, and what grades their responses."""

    members: Mapping[str, Member]  # by role. The first one's tokenizer makes the problem's own prompt
    judge: Judge
    in_turns: Mapping[tuple[str, str], Writer] = field(default_factory=dict)  # by the senior's role and the junior's
    settings: Settings | None = None
    episodes_at_once: int | None = None  # by default all of them


@dataclass(frozen=True)
class Seeds:
    """The seeds of an episode's responses, which never depend on the order in which requests end."""

    first: Sequence[int]  # of the first responses to the problem's own prompt. Their number is the default `n`
    name: tuple[int | str, ...]  # identifies the episode. All further seeds are derived from it

    @classmethod
    def of_one_sample(cls, seed: int) -> "Seeds":
        return cls([seed], ("episode", seed))


class Cast:
    """The models of a recipe's roles, and the reward, for one episode. docs/EXTENDING.md describes its methods."""

    def __init__(
        self,
        models: RunningModels,
        problem: Problem,
        seeds: Seeds,
        sampling: Sampling,
        trains: str | None = None,
        environment: SeededEnvironment | None = None,
    ) -> None:
        self.problem = problem
        self.trains = trains  # the role that learns in this step; outside training it is None
        self.seed = seeds.first[0]
        self.responses: list[Response] = []
        self.overlong_prompts = 0
        self._models, self._seeds, self._sampling = models, seeds, sampling
        self._calls: Counter[tuple[int, ...]] = Counter()  # responses asked for so far, by parent, prompt and prefix
        self._environment = environment
        self._playing: set[asyncio.Task[Any]] = set()  # the rollouts that are under way in the environment
        self._fault: EnvironmentFault | None = None

    @property
    def settings(self) -> Settings:
        assert self._models.settings, "Only an episode of a recipe's has settings."
        return self._models.settings

    @property
    def roles(self) -> tuple[str, ...]:
        """The names of the trained and the frozen roles that take part."""
        return tuple(sorted(name for name, member in self._models.members.items() if member.kind != "helper"))

    async def write(
        self,
        *by: str,
        messages: Messages | None = None,
        n: int | None = None,
        max_tokens: int | None = None,
        role: str = "solve",
        parent: Response | None = None,
        prefix: Sequence[int] = (),
        temperature: float | None = None,
        seed: int | None = None,
    ) -> list[Response]:
        """Return `n` responses to the problem, or to `messages`. If two roles are named, they write each in turns.

        The responses go on from the token ids in `prefix`. A prompt that is over the writer's limit is never cut: it
        is counted, and the list is empty. In an environment, each response to the problem itself, or in the role
        "solve", has several turns.
        """
        member, writer, writers = self._writer_for(by)
        prefix = _checked_prefix(prefix, member.tokenizer)
        prompt_ids = self._prompt_ids(member, messages)
        sampling = self._sampling_for(member, len(prompt_ids), max_tokens, temperature)
        if sampling is None:
            self.overlong_prompts += 1
            return []
        if len(prefix) > sampling.max_tokens:
            raise TandemError(
                f"cast.write got a prefix of {len(prefix)} tokens, over the budget of {sampling.max_tokens}."
            )
        if parent and isinstance(writer, Alone):
            writer = replace(writer, replica=parent.replica)  # That engine's cache holds the chat so far.

        play, chat = None, self.problem.messages if messages is None else messages
        if self._environment and (messages is None or role == "solve"):
            assert isinstance(member.tokenizer, Model)
            within = replace(member, context_tokens=member.context_tokens or self._environment.context_tokens)
            sampling_after = partial(self._sampling_for, within, max_tokens=max_tokens, temperature=temperature)
            play = Play(self._environment, self.problem, chat, member.tokenizer, writer, sampling_after, prefix, parent)

        async def one(own_seed: int) -> Response:
            if play:
                rollout, interaction = await self._played(play, own_seed)
            elif prefix:
                rollout = await _continued(writer, member.tokenizer, prompt_ids, prefix, sampling, own_seed)
            else:
                rollout = await writer.write(prompt_ids, sampling, own_seed, ChatTurn(messages=chat))
            about: dict[str, Any] = {
                "interaction": interaction if play else None,
                "role": role,
                "parent": parent,
                "writers": writers,
                "temperature": sampling.temperature,
            }
            text = member.tokenizer.text(rollout.token_ids)
            return Response(**vars(rollout) | about, problem=self.problem, text=text, tokenizer=member.tokenizer)

        count = len(self._seeds.first) if n is None else n
        if seed is None:
            seeds = self._derived_seeds(prompt_ids, prefix, parent, count)
        else:
            seeds = [derive_seed(seed, sample) if sample else seed for sample in range(count)]
        responses = await asyncio.gather(*map(one, seeds))
        together = tuple(responses)
        for response in responses:
            response.written_with = together
        self.responses += responses
        return responses

    async def ask(
        self, helper: str, messages: Messages, temperature: float, max_tokens: int, role: str, parent: Response
    ) -> Response | None:
        """Return a role's one response to a chat about `parent`, or None if the chat is over that role's limit."""
        responses = await self.write(
            helper, messages=messages, n=1, max_tokens=max_tokens, role=role, parent=parent, temperature=temperature
        )
        return next(iter(responses), None)

    async def score(self, role: str, responses: Sequence[Response]) -> list[list[float]]:
        """Return, for each response, that role's log-probability of each of its tokens, at temperature 1."""
        member = self._member(role)
        for response in responses:
            if response.tokenizer and response.tokenizer.vocabulary_hash != member.tokenizer.vocabulary_hash:
                raise TandemError(
                    f"cast.score reads token ids, and the {role} has another tokenizer than the model that wrote them."
                )
        scoring = (member.writer.score(each.prompt_ids, each.token_ids, each.seed) for each in responses)
        return await asyncio.gather(*scoring)

    async def grade(self, responses: Sequence[Response]) -> list[Grade]:
        """Return what each response earns under the reward. A response that has a grade already keeps it."""
        if any(not (each.grade or each.problem.can_be_graded) for each in responses):
            raise TandemError("This episode's problem has no answer to grade by, as under tandem.label_free. See Vote.")

        async def one(response: Response) -> Grade:
            response.grade = response.grade or await self._models.judge(response)
            return response.grade

        return await asyncio.gather(*map(one, responses))

    async def settle(self) -> None:
        """Wait for the rollouts that are still under way, and raise the environment's fault if it had one.

        So after a fault every instance has been closed, and no request is left in an engine.
        """
        while self._playing:
            await asyncio.gather(*self._playing, return_exceptions=True)
        if self._fault:
            raise self._fault

    async def _played(self, play: Play, seed: int) -> tuple[Rollout, Interaction]:
        if self._fault:
            raise self._fault
        task = asyncio.current_task()
        assert task
        self._playing.add(task)
        try:
            return await play.rollout(seed)
        except EnvironmentFault as fault:
            self._fault = self._fault or fault
            raise
        finally:
            self._playing.remove(task)

    async def stop(self) -> None:
        """Cancel the rollouts that are still under way, and wait until their instances are closed."""
        for task in self._playing:
            task.cancel()
        await asyncio.gather(*self._playing, return_exceptions=True)

    def _member(self, role: str) -> Member:
        if role not in self._models.members:
            raise TandemError(
                f"The role {role!r} is none of the roles that have an engine here, which are "
                f"{list(self._models.members)}. A Helper() has one in training only under tandem.online=true."
            )
        return self._models.members[role]

    def _writer_for(self, by: Sequence[str]) -> tuple[Member, Writer, tuple[str | None, str | None]]:
        """Return the member whose tokenizer and limits apply, the writer, and the response's `writers`."""
        for pair, writer in self._models.in_turns.items():
            if set(pair) == set(by):
                return self._member(pair[0]), writer, pair
        members = [self._member(role) for role in by]
        if len(members) != 1:
            raise TandemError(
                f"cast.write{tuple(by)} must name one of the recipe's roles, which are {list(self._models.members)}, "
                "or its first Trained() and one Frozen()."
            )
        return members[0], members[0].writer, (by[0], None) if members[0].kind == "trained" else (None, by[0])

    @cached_property
    def _own_prompt(self) -> list[int]:
        return self._first_tokenizer.prompt_ids([self.problem.messages])[0]

    @property
    def _first_tokenizer(self) -> Tokenizer:
        return next(iter(self._models.members.values())).tokenizer

    def _prompt_ids(self, member: Member, messages: Messages | None) -> list[int]:
        if messages is None and member.tokenizer is self._first_tokenizer:
            return self._own_prompt
        if messages and messages[-1]["role"] == "assistant":
            raise TandemError(
                "The chat given to cast.write ends with an assistant's message. The template would close that and "
                "begin a new answer. End the chat with a user's message, and give the answer's start as `prefix`."
            )
        return member.tokenizer.prompt_ids([self.problem.messages if messages is None else messages])[0]

    def _sampling_for(
        self, member: Member, prompt_tokens: int, max_tokens: int | None, temperature: float | None
    ) -> Sampling | None:
        """Return how a response is to be sampled, or None if its prompt leaves no room for one."""
        if max_tokens and member.max_response and max_tokens > member.max_response:
            raise TandemError(f"cast.write asks for {max_tokens} tokens, over MAX_RESPONSE={member.max_response}.")
        budget = member.max_response or self._sampling.max_tokens if max_tokens is None else max_tokens
        sampling = replace(self._sampling, max_tokens=budget)
        if temperature is not None:
            sampling = Sampling(temperature, max_tokens=budget)  # The episode's top-p and top-k go with its own.
        room = member.context_tokens - prompt_tokens - CONTEXT_MARGIN if member.context_tokens else budget
        if room < 1 or (member.max_prompt and prompt_tokens > member.max_prompt):
            return None
        sampling, stop_strings = replace(sampling, max_tokens=min(budget, room)), member.tokenizer.stop_strings
        return SamplingUntil(**vars(sampling), stop_strings=stop_strings) if stop_strings else sampling

    def _derived_seeds(self, prompt_ids: list[int], prefix: list[int], parent: Response | None, n: int) -> list[int]:
        """Return seeds that follow from what is asked, and from how often it has been asked in this episode."""
        asked = (parent.seed if parent else -1, *prompt_ids, *prefix)
        samples = range(self._calls[asked], self._calls[asked] + n)
        self._calls[asked] += n
        is_the_problem = not parent and not prefix and prompt_ids == self._own_prompt
        first = self._seeds.first if is_the_problem else ()
        return [first[each] if each < len(first) else derive_seed(*self._seeds.name, each, *asked) for each in samples]


def _checked_prefix(prefix: Any, tokenizer: Tokenizer) -> list[int]:
    """Return the prefix as a list of ids.

    An id outside the vocabulary is refused, as it would crash an engine on a GPU.
    """
    if not all(isinstance(each, numbers.Integral) and 0 <= int(each) < tokenizer.token_count for each in prefix):
        raise TandemError(f"The prefix of cast.write must be token ids of its writer's, and is {repr(prefix)[:60]}.")
    return list(map(int, prefix))


async def _continued(
    writer: Writer, tokenizer: Tokenizer, prompt_ids: list[int], prefix: list[int], sampling: Sampling, seed: int
) -> Rollout:
    """Write one rollout after the prefix. A prefix that ends the text, or fills the budget, is the whole response."""
    rollout, room = Rollout(prompt_ids + prefix, seed), sampling.max_tokens - len(prefix)
    if prefix[-1] in tokenizer.end_of_text_ids:
        rollout.finish_reason = "stop"
    elif room:
        rollout = await writer.write(rollout.prompt_ids, replace(sampling, max_tokens=room), seed)
    return rollout.after_prefix(len(prefix))
