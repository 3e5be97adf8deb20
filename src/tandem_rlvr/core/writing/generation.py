"""The protocol of an inference engine, with its requests and its completions."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tandem_rlvr.core.errors import TandemError


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn, and how many a response may have."""

    temperature: float
    top_p: float = 1.0
    top_k: int = -1
    max_tokens: int = 3000

    def __post_init__(self) -> None:
        for valid, rule in (
            (0 <= self.temperature < math.inf, f"temperature must be 0 or more, not {self.temperature}"),
            (0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}"),
            (self.top_k >= -1, f"top_k must be positive, or -1 for none, not {self.top_k}"),
            (self.max_tokens >= 1, f"the token budget must be 1 or more, not {self.max_tokens}"),
        ):
            if not valid:
                raise TandemError(f"Bad sampling: {rule}.")


@dataclass(frozen=True)
class SamplingUntil(Sampling):
    """Sampling for a model that has stop strings. A response ends with the token that completes one of them."""

    stop_strings: tuple[str, ...] = ()


def stop_strings_of(sampling: Sampling) -> tuple[str, ...]:
    return sampling.stop_strings if isinstance(sampling, SamplingUntil) else ()


CONTEXT_MARGIN = 8  # A prompt and its response stay this many tokens below a model's context.
# The paper's decoding, for evaluation and for training's validation alike.
EVALUATION_SAMPLING = Sampling(temperature=0.7, top_p=0.8, top_k=20, max_tokens=3000)


@dataclass(frozen=True)
class Request:
    prompt_ids: list[int]
    sampling: Sampling
    seed: int
    extra_args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Completion:
    token_ids: list[int]
    logprobs: list[float]
    finish_reason: Literal["stop", "length", "turn"]  # end of text, budget, or the other model is next
    cached_tokens: int = 0
    bodies: list[int] | None = None  # from an engine that holds two models: which of them wrote each token


class Engine(Protocol):
    @property
    def cache_tokens(self) -> int:
        """The number of tokens that the engine's KV cache holds."""

    async def generate(self, request: Request) -> Completion:
        """Continue the prompt. A request that is aborted raises."""

    async def score(self, prompt_ids: list[int], token_ids: list[int], body: int = 0) -> list[float]:
        """Return each token's log-probability after the prompt, at temperature 1. `body` picks one model of a pair."""
