"""A row, which is a response with its reward, and the groups in which rows are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.responses import Response


@dataclass(frozen=True)
class Row:
    """A response to learn from. Its advantage is its reward, set against the other rewards of its group."""

    response: Response
    reward: float
    group: str | None = "solve"  # a name within the episode; None records the reward and does not train
    weights: Sequence[float] | None = None  # of each token in the loss; by default 1 for the trained model's, else 0
    notes: Mapping[str, Any] = field(default_factory=dict)  # further keys for the response's record
    parts: Mapping[str, float] = field(default_factory=dict)  # the reward's components, if the recipe computes it
    advantage: float | Sequence[float] | None = None  # replaces the group's: one number, or one for each token
    teacher: Messages | None = None  # the prompt after which the teacher reads this response, for `token_loss`

    @property
    def token_weights(self) -> Sequence[float]:
        """The weight of each token in the loss. No model sampled a prefix or an observation, so those always
        have 0.
        """
        response = self.response
        if self.weights is None:
            return response.senior_mask
        if not (response.prefix_length or response.environment_mask):
            return self.weights
        authors = zip(self.weights, response.authors, strict=True)
        return [weight if author in ("senior", "junior") else 0 for weight, author in authors]

    @property
    def token_advantages(self) -> Sequence[float]:
        """The row's own advantage at each token. The list is empty if the advantage is to come from its group."""
        if isinstance(self.advantage, Sequence):
            return self.advantage
        return [] if self.advantage is None else [self.advantage] * len(self.response.token_ids)


Group = Sequence[Row]


def is_mixed(group: Group) -> bool:
    """Say whether the group gives a gradient, because its rewards differ or a row has an advantage of its own."""
    return len({row.reward for row in group}) > 1 or any(any(row.token_advantages) for row in group)


def is_informative(group: Group) -> bool:
    """Say whether dynamic sampling keeps the group.

    Advantages are scaled within a group, so rewards that differ only by shaping would drive a full-sized update. A
    group of shaped rewards is therefore kept only if it has both right and wrong answers.
    """
    grades = [grade for row in group if (grade := row.response.grade) and grade.shaped and grade.reward == row.reward]
    return len({grade.correct for grade in grades}) > 1 if len(grades) == len(group) else is_mixed(group)
