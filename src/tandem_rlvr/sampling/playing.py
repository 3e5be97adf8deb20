"""Playing one rollout in an environment. It is one row of tokens, to which the models and the environment append."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise, takewhile
from typing import Literal

from tandem_rlvr.core.errors import EnvironmentFault, TandemError
from tandem_rlvr.core.interaction import Action, Interaction
from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.thinking import Span, without_spans, without_thoughts
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ChatTurn
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.environments.calls import spans_between
from tandem_rlvr.tasks.environments.chat import ChatFormat, chat_format
from tandem_rlvr.tasks.environments.environment import Environment, SeededEnvironment
from tandem_rlvr.tasks.environments.session import Reply, Session, session_for

OBSERVATIONS_IN_A_BUDGET = 4  # By default an observation may take this part of a response's budget.


@dataclass(frozen=True)
class GivenTurn:
    """The part of a prefix that lies in one turn. `observation` is what followed the turn, if the prefix goes on."""

    token_ids: list[int]
    observation: list[int] | None = None


@dataclass(frozen=True)
class Play:
    """What one call of `cast.write` asks for in an environment."""

    where: SeededEnvironment
    problem: Problem
    messages: Messages
    model: Model  # whose chat template and tokens the rollout has
    writer: Writer
    sampling_after: Callable[[int], Sampling | None]  # a prompt of so many tokens; None if that leaves no room
    prefix: list[int]
    parent: Response | None

    async def rollout(self, seed: int) -> tuple[Rollout, Interaction]:
        environment = self.where.environment
        chat = chat_format(self.model, environment.tools)
        async with session_for(environment, self.problem, self.where.seed) as session:
            prompt_ids = chat.prompt_ids(self.messages, session.opening)
            if not (sampling := self.sampling_after(len(prompt_ids))):
                raise EnvironmentFault(
                    f"On {self.problem.id}, what the environment {environment} adds brings the prompt to "
                    f"{len(prompt_ids)} tokens, which is over MAX_PROMPT or fills the context."
                )
            if len(self.prefix) > sampling.max_tokens:
                raise TandemError(f"A prefix of {len(self.prefix)} tokens is over the budget of {sampling.max_tokens}.")
            rollout = Rollout(prompt_ids, seed, prefix_length=len(self.prefix))
            game = Game(
                environment, chat, session, sampling, rollout, chat.with_opening(self.messages, session.opening)
            )
            async with self.writer.for_chat(prompt_ids, sampling.max_tokens, seed) as writer:
                rollout.finish_reason = await game.play(writer, self._given_turns())
        if len(rollout.token_ids) < len(self.prefix):
            raise EnvironmentFault(f"On {self.problem.id}, the environment {environment} ended within a prefix.")
        return rollout, game.interaction

    def _given_turns(self) -> Iterator[GivenTurn]:
        """Split the prefix into turns, as its parent's mask does for as long as the two have the same tokens."""
        parent, done = self.parent, 0
        if parent and parent.environment_mask:
            shared = len(list(takewhile(bool, map(operator.eq, self.prefix, parent.token_ids))))
            edges = [0, *accumulate(len(list(run)) for _, run in groupby(parent.environment_mask))]
            for start, end in pairwise(edges):
                if parent.environment_mask[start] and start < shared:
                    yield GivenTurn(self.prefix[done:start], parent.token_ids[start:end])
                    done = end
        if not self.model.end_of_text_ids.isdisjoint(self.prefix[done:-1]):
            raise TandemError("A prefix of several turns needs the response that it was cut from, as `parent`.")
        yield GivenTurn(self.prefix[done:])


class Game:
    """The turns of one rollout, from its prompt to its end."""

    def __init__(
        self,
        environment: Environment,
        chat: ChatFormat,
        session: Session,
        sampling: Sampling,
        rollout: Rollout,
        messages: Messages,
    ) -> None:
        self._environment, self._chat, self._session, self._sampling = environment, chat, session, sampling
        self._rollout, self._messages = rollout, messages
        self._marks = chat.calls.marks if environment.tools else environment.action_marks
        self.interaction = Interaction(session.opening)

    async def play(self, writer: Writer, prefix: Iterator[GivenTurn]) -> Literal["stop", "length", "rounds"]:
        """Play until the environment is done or a limit is reached, and return the rollout's `finish_reason`."""
        rollout = self._rollout
        while True:
            start, given = len(rollout.token_ids), next(prefix, GivenTurn([]))
            ending = await self._write_turn(writer, given)
            pieces = self._chat.pieces(rollout.token_ids[start:])
            text = "".join(pieces)
            spans = spans_between(self._marks, text) if self._marks else []
            self.interaction.last_turn = without_spans(text, spans) if self._environment.tools else text
            if ending != "stop":  # A turn that was cut short is no move.
                return ending
            replies = await self._replies_to(text, spans)
            self._record(replies, self._places(start, pieces, spans))
            if not replies or replies[0].done:
                return "stop"
            if self.interaction.turns == self._environment.max_turns:
                return "rounds"
            observation = self._observation(text, replies)
            if given.observation:
                self._require_replayed(given.observation, observation)
            elif len(rollout.token_ids) + len(observation) >= self._sampling.max_tokens:
                return "length"
            rollout.append_given(given.observation or observation, by_environment=True)

    async def _write_turn(self, writer: Writer, given: GivenTurn) -> Literal["stop", "length", "rounds"]:
        chat = None if given.token_ids else self._messages  # The messages would lack the given part of this turn.
        rollout, turn = self._rollout, ChatTurn(self.interaction.turns, self._marks, chat)
        self.interaction.turns += 1
        rollout.append_given(given.token_ids, by_environment=False)
        if given.observation or not self._chat.model.end_of_text_ids.isdisjoint(given.token_ids[-1:]):
            return "stop"
        if (room := self._sampling.max_tokens - len(rollout.token_ids)) < 1:
            return "length"
        sampling = replace(self._sampling, max_tokens=room)
        written = await writer.write(rollout.prompt_ids + rollout.token_ids, sampling, rollout.seed, turn)
        rollout.append_turn(written)
        return written.finish_reason

    async def _replies_to(self, text: str, calls: Sequence[Span]) -> list[Reply]:
        """Return the environment's reply to a turn, or with tools the reply to each call. A turn may have no call."""
        if not self._environment.tools:
            return [await self._session.step(without_thoughts(text))]
        return [await self._session.call_tool(text[start:end], self._chat.calls) for start, end in calls]

    def _places(self, start: int, pieces: list[str], spans: Sequence[Span]) -> list[Span]:
        """Return the tokens of each of a turn's actions. A move is its last marked part, or else the whole turn."""
        ends = list(accumulate(map(len, pieces)))
        places = [(start + bisect_right(ends, first), start + bisect_left(ends, last) + 1) for first, last in spans]
        return places if self._environment.tools else places[-1:] or [(start, start + len(pieces))]

    def _record(self, replies: Sequence[Reply], places: Sequence[Span]) -> None:
        rollout = self._rollout
        self.interaction.rewards += [sum(reply.reward for reply in replies)] if replies else []
        for reply, (start, end) in zip(replies, places, strict=True):
            writers = frozenset(rollout.senior_mask[max(start, rollout.prefix_length) : end])
            author = "both" if len(writers) > 1 else "senior" if 1 in writers else "junior"
            is_given = end <= rollout.prefix_length and start < end
            self.interaction.actions.append(Action(start, end, "prefix" if is_given else author, reply.malformed))

    def _observation(self, turn: str, replies: Sequence[Reply]) -> list[int]:
        """Return the environment's tokens after a turn. The replies to a turn's calls share one limit."""
        limit = self._environment.max_observation or self._sampling.max_tokens // OBSERVATIONS_IN_A_BUDGET
        shown = [self._chat.observation_ids(reply.observation, max(1, limit // len(replies))) for reply in replies]
        self.interaction.cut_observations += sum(was_cut for _, was_cut in shown)
        seen = "\n".join(self._chat.model.tokenizer.decode(ids) for ids, _ in shown)
        self._messages = [*self._messages, {"role": "assistant", "content": turn}, {"role": "user", "content": seen}]
        return self._chat.between_turns(next(reversed(self._rollout.token_ids), None), [ids for ids, _ in shown])

    def _require_replayed(self, recorded: list[int], observation: list[int]) -> None:
        """A prefix's moves are made again, to bring the environment to where it was. A tool may answer otherwise."""
        if recorded != observation and self._environment.checks_seed and not self._environment.tools:
            raise EnvironmentFault(
                f"The environment {self._environment} answered a prefix's moves otherwise than it had before, with "
                "the same seed. If only a detail such as a time differs, set RL_ENV_CHECK_SEED=false."
            )
