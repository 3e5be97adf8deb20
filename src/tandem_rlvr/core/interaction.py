"""What happened between the models and an environment in one rollout, and the figures over many rollouts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

ACTION_AUTHORS = ("senior", "junior", "both")


@dataclass(frozen=True)
class Action:
    """One call of a tool, or one move. It lies in the response's tokens from `start` up to `end`."""

    start: int
    end: int
    author: str  # "senior", "junior", "both", or "prefix" if it was given and not sampled
    malformed: bool = False


@dataclass
class Interaction:
    opening: str = ""  # what the environment added to the prompt
    turns: int = 0  # of the assistant's, whoever wrote them
    rewards: list[float] = field(default_factory=list)  # for each turn that the environment answered
    actions: list[Action] = field(default_factory=list)
    cut_observations: int = 0  # those that were over the limit on their length
    last_turn: str = ""  # its text without any calls. This is all that a task's grader reads

    @property
    def reward(self) -> float:
        return round(math.fsum(self.rewards), 12)  # Rounding lets shares such as ten times 0.1 add up to 1.

    def record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Interaction":
        return cls(**{**record, "actions": [Action(**action) for action in record["actions"]]})


def interaction_figures(interactions: Sequence[Interaction]) -> dict[str, float]:
    """Return the figures that training logs and results record. docs/ENVIRONMENTS.md defines them."""
    actions = [action for each in interactions for action in each.actions if action.author in ACTION_AUTHORS]
    made = Counter(action.author for action in actions)
    malformed = Counter(action.author for action in actions if action.malformed)
    figures = {
        "turns_per_rollout": fmean(each.turns for each in interactions),
        "calls_per_rollout": len(actions) / len(interactions),
        "malformed_calls_per_rollout": malformed.total() / len(interactions),
        "cut_observations": sum(each.cut_observations for each in interactions),
    }
    for name, counts in (("action", made), ("malformed", malformed)):
        if counts:
            figures |= {f"{author}_{name}_frac": counts[author] / counts.total() for author in ACTION_AUTHORS}
    return figures
