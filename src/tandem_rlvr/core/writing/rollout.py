"""The record that a response travels in, from the engines to the loss and the result files."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, Protocol

from tandem_rlvr.core.writing.generation import Completion, Request, Sampling
from tandem_rlvr.core.writing.schedules import ONLY_TURN, ChatTurn


@dataclass
class Rollout:
    prompt_ids: list[int]
    seed: int
    token_ids: list[int] = field(default_factory=list)
    senior_mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # each under its own author's sampling distribution
    finish_reason: Literal["stop", "length", "rounds"] = "length"
    context_tokens: int = 0  # summed over requests
    cached_tokens: int = 0  # the part of those that came from a prefix cache
    forwarded_tokens: int = 0  # token positions that went through a model
    junior: int | None = None  # its number, from 1, if it was drawn from a pool
    prefix_length: int = 0  # the first so many of `token_ids` were given, and not sampled
    replica: int | None = field(default=None, compare=False)  # the engine that wrote it, if one did alone
    environment_mask: list[int] = field(default_factory=list)  # 1 for each token that no model wrote; empty outside one

    def append(self, request: Request, completion: Completion, senior_mask: list[int]) -> None:
        self.token_ids += completion.token_ids
        self.senior_mask += senior_mask
        self.logprobs += completion.logprobs
        self.context_tokens += len(request.prompt_ids)
        self.cached_tokens += completion.cached_tokens
        # Both bodies of a pair read a team's prompt, and each then reads up to the last token that it writes.
        readers = 2 if completion.bodies and request.extra_args else 1
        last_written = {body: at for at, body in enumerate(completion.bodies or [0] * len(completion.token_ids))}
        self.forwarded_tokens += readers * (len(request.prompt_ids) - completion.cached_tokens)
        self.forwarded_tokens += sum(last_written.values())
        if completion.finish_reason == "stop":
            self.finish_reason = "stop"

    def append_turn(self, turn: "Rollout") -> None:
        """Add one of the assistant's turns in an environment, which was sampled after all the tokens so far."""
        self.token_ids += turn.token_ids
        self.senior_mask += turn.senior_mask
        self.logprobs += turn.logprobs
        self.environment_mask += [0] * len(turn.token_ids)
        self.context_tokens += turn.context_tokens
        self.cached_tokens += turn.cached_tokens
        self.forwarded_tokens += turn.forwarded_tokens
        self.junior = turn.junior

    def append_given(self, token_ids: list[int], by_environment: bool) -> None:
        """Add tokens that no model samples now: an observation, or a part of a prefix."""
        self.token_ids += token_ids
        self.senior_mask += [0] * len(token_ids)
        self.logprobs += [0.0] * len(token_ids)
        self.environment_mask += [int(by_environment)] * len(token_ids)

    def after_prefix(self, length: int) -> "Rollout":
        """Return this rollout with the last `length` tokens of its prompt moved to the start of its response."""
        cut = len(self.prompt_ids) - length
        return replace(
            self,
            prompt_ids=self.prompt_ids[:cut],
            token_ids=self.prompt_ids[cut:] + self.token_ids,
            senior_mask=[0] * length + self.senior_mask,
            logprobs=[0.0] * length + self.logprobs,
            prefix_length=length,
        )

    @property
    def authors(self) -> list[str]:
        """The author of each token: "senior" for a trained model, "junior" for a frozen one, "environment" or
        "prefix".
        """
        of_models = [("junior", "senior")[by_senior] for by_senior in self.senior_mask[self.prefix_length :]]
        authors = ["prefix"] * self.prefix_length + of_models
        if not self.environment_mask:
            return authors
        return ["environment" if given else each for each, given in zip(authors, self.environment_mask, strict=True)]

    @property
    def sampled_mask(self) -> list[int]:
        """The part of `senior_mask` that the models sampled, which leaves out a prefix and all observations."""
        if not self.environment_mask:
            return self.senior_mask[self.prefix_length :]
        return [int(author == "senior") for author in self.authors if author in ("senior", "junior")]

    @property
    def handoffs(self) -> int:
        return sum(before != after for before, after in pairwise(self.sampled_mask))


class Writer(Protocol):
    """What writes a response: one model, or a team of two."""

    async def write(
        self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN
    ) -> Rollout: ...

    def for_chat(self, prompt_ids: list[int], max_tokens: int, seed: int) -> AbstractAsyncContextManager["Writer"]:
        """Return the writer of all the turns of one rollout. It keeps them on the engines whose caches hold the
        chat.
        """


class SoleWriter(Writer, Protocol):
    """A writer that is one model, and so can also give the log-probabilities of a response."""

    async def score(self, prompt_ids: list[int], token_ids: list[int], seed: int) -> list[float]: ...
