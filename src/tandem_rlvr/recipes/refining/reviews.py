"""What every dialogue of verifying and revising has: its three steps, a verification as read, and its protocol."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol

from tandem_rlvr import Messages, Problem, Sampling

# These words turn the verdict that follows them into a rejection.
QUALIFIED = r"(?:not|n't|never|partially|partly|mostly|almost|nearly|half)"


@dataclass(frozen=True)
class Review:
    """What a verification says."""

    verdict: bool | None  # None if it is not stated in the form that was asked for
    accepts: bool  # the verdict, else what the protocol makes of the text
    feedback: str | None


class Dialogue(Protocol):
    def to_verify(self, problem: Problem, attempt: str) -> Messages: ...

    def read(self, verification: str) -> Review: ...

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages: ...


def followed_by(chat: Messages, answer: str, request: str) -> Messages:
    return [*chat, {"role": "assistant", "content": answer}, {"role": "user", "content": request}]


@dataclass(frozen=True)
class RefineProtocol:
    """How one paper runs the loop of verifying and revising."""

    name: str
    dialogue: Any  # a `Dialogue` that is a dataclass of its prompts
    rounds: int  # attempts in a chain, at most
    verifies_last: bool  # whether the last attempt is verified, although no revision can follow
    samples: int  # chains for each problem
    sampling: Sampling
    verifier_sampling: Sampling | None = None  # by default the generator's
    benchmarks: str | None = None
    works_without_verifier: bool = False  # whether a revision can be asked for without a verification
    best_of_n: bool = False  # A rejection then brings a fresh attempt, which sees no feedback.
    token_budget: int | None = None  # of both models together, past which a chain makes no further attempt

    def is_verified(self, round_number: int) -> bool:
        return self.verifies_last or round_number < max(1, self.rounds - 1)

    def settings(self) -> dict[str, Any]:
        return {
            "protocol": self.name,
            "rounds": self.rounds,
            "prompts": asdict(self.dialogue),
            "verifier_sampling": self.verifier_sampling and asdict(self.verifier_sampling),
            "best_of_n": self.best_of_n,
            "token_budget": self.token_budget,
        }
