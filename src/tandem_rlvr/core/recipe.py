"""What a recipe declares, what it is given, and what it returns. docs/EXTENDING.md has the whole protocol."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.responses import Grade, Response, Sampler
from tandem_rlvr.core.seeds import derive_seed, rollout_seed
from tandem_rlvr.core.settings import VERIFIER, Settings
from tandem_rlvr.core.speaker import Speaker
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.core.workshop import Built, Workshop
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Writer


@dataclass(frozen=True)
class Trained:
    """The role of a model that learns. It starts from POLICY_MODEL; a second, named verifier, from VERIFIER_MODEL."""


@dataclass(frozen=True)
class Frozen:
    """The role of a model that never changes. It is JUNIOR_MODEL."""

    optional: bool = False  # then it takes part only if the user names a junior


@dataclass(frozen=True)
class Helper:
    """The role of a model that never changes, and writes alone. Only text reaches it, so any model will do."""


Role = Trained | Frozen | Helper


@dataclass(frozen=True)
class Row:
    """A response to learn from. Its advantage is its reward, set against the other rewards of its group."""

    response: Response
    reward: float
    group: str | None = "solve"  # a name within the episode; None to record the reward and not train
    weights: Sequence[float] | None = None  # of each token in the loss; by default 1 for the trained model's, else 0
    notes: Mapping[str, Any] = field(default_factory=dict)  # for the response's record
    parts: Mapping[str, float] = field(default_factory=dict)  # the reward's components, if the recipe makes it
    advantage: float | Sequence[float] | None = None  # in place of its group's: for all tokens, or for each
    teacher: Messages | None = None  # the prompt after which the teacher reads this response, for `token_loss`

    @property
    def token_weights(self) -> Sequence[float]:
        return self.response.senior_mask if self.weights is None else self.weights

    @property
    def token_advantages(self) -> Sequence[float]:
        """Its own, if it has any."""
        if isinstance(self.advantage, Sequence):
            return self.advantage
        return [] if self.advantage is None else [self.advantage] * len(self.response.token_ids)


class Cast:
    """The models of a recipe's roles, and the run's reward, for one episode."""

    def __init__(
        self,
        settings: Settings,
        sampler: Sampler,
        writers: Mapping[frozenset[str], Writer],
        problem: Problem,
        step: int,
        visit: int = 0,
        helpers: Mapping[str, Speaker] | None = None,
        trains: str = "",
        verifier: tuple[Settings, Sampler] | None = None,
    ) -> None:
        self.settings, self.trains = settings, trains  # the role that learns in this step
        self.problem = problem.without_answer() if settings.hides_answers else problem
        self.roles = tuple(sorted(frozenset().union(*writers)))  # those that take part
        self._sampler, self._writers, self._step, self._visit = sampler, writers, step, visit
        self._helpers, self._verifier = helpers or {}, verifier
        self.tokenizer = (verifier[1] if verifier and trains == VERIFIER else sampler).tokenizer  # that role's
        self._calls: Counter[tuple[int, ...]] = Counter()  # responses asked for, by parent and prompt
        self._own_prompt = sampler.tokenizer.prompt_ids([problem.messages])[0]
        self.responses: list[Response] = []
        self.overlong_prompts = self.overlong_teacher_prompts = 0

    async def write(
        self,
        *by: str,
        messages: Messages | None = None,
        n: int | None = None,
        max_tokens: int | None = None,
        role: str = "solve",
        parent: Response | None = None,
    ) -> list[Response]:
        """`n` responses, by default ROLLOUT_N, to the problem or to `messages`. Two roles write each in turns.

        A prompt of over MAX_PROMPT tokens gets none, and is counted. A second trained model has limits of its own.
        """
        if (writer := self._writers.get(frozenset(by))) is None:
            known = list(self.roles)
            raise TandemError(f"cast.write{by} must name one or both of the recipe's roles, which are {known}.")
        settings, sampler = self._verifier if self._verifier and by == (VERIFIER,) else (self.settings, self._sampler)
        sampling = settings.training_sampling
        if max_tokens is not None:
            if max_tokens > sampling.max_tokens:
                raise TandemError(f"cast.write asks for {max_tokens} tokens, over MAX_RESPONSE={sampling.max_tokens}.")
            sampling = replace(sampling, max_tokens=max_tokens)
        _require_a_question(messages, "cast.write")
        prompt_ids = self._own_prompt
        if messages is not None or sampler is not self._sampler:
            (prompt_ids,) = sampler.tokenizer.prompt_ids([self.problem.messages if messages is None else messages])
        if len(prompt_ids) > settings.data.max_prompt_length:
            self.overlong_prompts += 1
            return []
        seeds = self._seeds(prompt_ids, parent, self.settings.rollout.n if n is None else n)
        responses = await asyncio.gather(
            *(
                sampler.write(writer, self.problem, prompt_ids, sampling, seed, role=role, parent=parent)
                for seed in seeds
            )
        )
        self.responses += responses
        return responses

    async def ask(
        self, helper: str, messages: Messages, temperature: float, max_tokens: int, role: str, parent: Response
    ) -> Response | None:
        """A helper's response about `parent`. A chat that fills its context gets none, and is counted."""
        if helper not in self._helpers:
            raise TandemError(f"cast.ask needs a Helper() that has a model, and tandem.online=true. {helper} has not.")
        _require_a_question(messages, "cast.ask")
        (seed,) = self._seeds(list(f"{helper}{messages}".encode()), parent, 1)
        sampling = Sampling(temperature, max_tokens=max_tokens)
        response = await self._helpers[helper].answer(self.problem, messages, sampling, seed, role=role, parent=parent)
        self.responses += [response] if response else []
        self.overlong_prompts += not response
        return response

    def show_teacher(self, row: Row) -> None:
        """The base calls this. A prompt that is too long is counted, and its row does without the teacher."""
        (ids,) = self._sampler.tokenizer.prompt_ids([row.teacher or []])
        fits = len(ids) <= self.settings.teacher_prompt_tokens
        row.response.teacher_prompt_ids = ids if fits else None
        self.overlong_teacher_prompts += not fits

    async def grade(self, responses: Sequence[Response]) -> list[Grade]:
        """What each response earns under the run's REWARD."""
        if self.settings.tandem.label_free and not all(each.problem.answer for each in responses):
            raise TandemError("Under tandem.label_free an episode has no answer to grade by. See Vote.")
        return await asyncio.gather(*map(self._sampler.grade, responses))

    def _seeds(self, prompt_ids: list[int], parent: Response | None, n: int) -> list[int]:
        """They follow from what is asked and how often it has been, and not from which request ended first."""
        asked = (parent.seed if parent else -1, *prompt_ids)
        samples = range(self._calls[asked], self._calls[asked] + n)
        self._calls[asked] += n
        run_seed, usual = self.settings.tandem.seed, self.settings.rollout.n

        def seed(sample: int) -> int:
            if not parent and prompt_ids == self._own_prompt and sample < usual:
                return rollout_seed(run_seed, self._step, self.problem.id, self._visit * usual + sample)
            return derive_seed("episode", run_seed, self._step, self.problem.id, self._visit, sample, *asked)

        return [seed(sample) for sample in samples]


def _require_a_question(messages: Messages | None, method: str) -> None:
    if messages and messages[-1]["role"] == "assistant":
        raise TandemError(
            f"The chat given to {method} ends with an assistant's message. The template would close that and begin a "
            "new answer, and not continue it. End the chat with a user's message."
        )


@dataclass(frozen=True)
class Recipe:
    """A recipe's file, loaded."""

    name: str
    roles: Mapping[str, Role]
    episode: Callable[[Problem, Cast, int], Awaitable[Sequence[Row]]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    gpu_defaults: Mapping[str, Any] = field(default_factory=dict)
    miniature_defaults: Mapping[str, Any] | None = None
    defaults_with: Mapping[tuple[str, Any], Mapping[str, Any]] = field(default_factory=dict)
    check: Callable[[Settings], None] = lambda settings: None
    metrics: Callable[[Sequence[Row]], Mapping[str, float]] = lambda rows: {}
    step_line: Mapping[str, str] = field(default_factory=dict)
    diagnose: Callable[[Sequence[Row]], str | None] = lambda rows: None
    warn_about: Callable[[Sequence[Row]], str | None] = lambda rows: None
    trains: Callable[[int, Settings], str] | None = None
    advantages: Callable[[Sequence[Sequence[Row]], int, Settings, dict[str, Any]], Sequence[Row]] | None = None
    build_rows: Callable[[Sequence[Problem], Sequence[Problem], Workshop], Coroutine[Any, Any, Built]] | None = None
    token_loss: Callable[[Any, Any, Settings], Any] | None = None
    file: dict[str, str] | None = None  # the path and hash of a user's own

    @property
    def frozen_role(self) -> Frozen | None:
        return next((role for role in self.roles.values() if isinstance(role, Frozen)), None)

    @property
    def helpers(self) -> list[str]:
        return [name for name, role in self.roles.items() if isinstance(role, Helper)]

    @property
    def trained_role(self) -> str:
        """The first, if there are two."""
        trained = [name for name, role in self.roles.items() if isinstance(role, Trained)]
        return min(trained, key=lambda name: name == VERIFIER)

    @property
    def has_second_trained(self) -> bool:
        return sum(isinstance(role, Trained) for role in self.roles.values()) > 1

    def role_at(self, step: int, settings: Settings) -> str:
        """The one that learns in that step."""
        with blaming(f"The trains of the recipe {self.name} failed"):
            role = self.trains(step, settings) if self.trains else self.trained_role
        if role not in (known := [self.trained_role, *([VERIFIER] if settings.tandem.trains_verifier else [])]):
            raise TandemError(f"The recipe {self.name} trains {role!r} at step {step}, which is none of {known}.")
        return role

    def verifier_steps(self, last: int, settings: Settings) -> int:
        """How many of the steps up to that one train a second model."""
        return sum(self.role_at(step + 1, settings) != self.trained_role for step in range(last))
