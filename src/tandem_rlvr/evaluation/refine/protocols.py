"""How each paper runs the loop."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.tasks.math.reviews import Feedback, OneChat


@dataclass(frozen=True)
class Protocol:
    name: str
    dialogue: OneChat | Feedback
    rounds: int  # attempts in a chain, at most
    verifies_last: bool  # though no revision can follow
    samples: int  # chains for each problem
    sampling: Sampling
    verifier_sampling: Sampling | None = None  # by default the generator's
    benchmarks: str | None = None
    best_of_n: bool = False  # a rejection brings a fresh attempt, which sees no feedback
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


PROTOCOLS = {
    "coverrl": Protocol(
        "coverrl",
        OneChat(),
        rounds=2,
        verifies_last=False,
        samples=16,
        sampling=Sampling(0.6, top_p=0.95, max_tokens=2048),
        benchmarks="math500,amc22_23,aime24,gpqa",
    ),
    "stv": Protocol(
        "stv",
        Feedback(),
        rounds=20,
        verifies_last=True,
        samples=32,
        sampling=Sampling(1.0, max_tokens=4096),
        verifier_sampling=Sampling(0.3, max_tokens=512),
    ),
}


def chosen(name: str, rounds: int | None, recipe_settings: Mapping[str, Any]) -> Protocol:
    """A run that was trained on prompts of its own is evaluated on those."""
    usual = PROTOCOLS[name]
    dialogue = OneChat.of(recipe_settings) if isinstance(usual.dialogue, OneChat) else usual.dialogue
    return replace(usual, dialogue=dialogue, rounds=rounds or usual.rounds)
