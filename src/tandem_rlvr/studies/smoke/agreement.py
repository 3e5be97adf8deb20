"""Whether what an engine computed is what plain Transformers computes, as far as its precision allows."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model

REMEDY = "Remove the environment and install it again. If that does not help, do not train on this machine."


@dataclass(frozen=True)
class Bound:
    """The largest gaps allowed between log-probabilities, in nats, on the tiny models. docs/INSTALL.md has the measured
    ones.
    """

    worst: float
    mean: float

    def require(self, gaps: torch.Tensor, what: str) -> str:
        """Raise TandemError if the gaps are over the bound. Otherwise describe them."""
        found = f"worst {gaps.max():.2g}, mean {gaps.mean():.2g}"
        if not (gaps.max() <= self.worst and gaps.mean() <= self.mean):
            raise TandemError(f"{what} ({found}; allowed {self.worst} and {self.mean}). {REMEDY}")
        return found


BOUNDS = {"float32": Bound(worst=1e-3, mean=1e-4), "bfloat16": Bound(worst=0.3, mean=0.03)}


def check_rollouts(rollouts: Sequence[Rollout], schedule: Schedule, senior: Model, junior: Model, dtype: str) -> str:
    """Check that each greedy token has the scheduled author, is that author's choice, and has its log-probability."""
    pair, known, bound = [oracle.load(model) for model in (junior, senior)], len(senior.tokenizer), BOUNDS[dtype]
    shortfalls, gaps, seen_writing = [], [], set()
    for rollout in rollouts:
        tokens, mask = rollout.token_ids, torch.tensor(rollout.senior_mask)
        if rollout.senior_mask != oracle.authors(tokens, schedule, rollout.seed, senior.tokenizer):
            raise TandemError(f"The recorded authors do not follow the {schedule.name} schedule. {REMEDY}")
        both = torch.stack([oracle.logits(model, rollout.prompt_ids, tokens)[:, :known] for model in pair])
        own, other = (both.log_softmax(-1)[author, range(len(tokens))] for author in (mask, 1 - mask))
        shortfalls.append(own.amax(-1) - oracle.chosen(own, tokens))
        if rollout.logprobs:  # a saved record has none
            gaps.append((oracle.chosen(own, tokens) - torch.tensor(rollout.logprobs)).abs())
        seen_writing |= set(mask[other.amax(-1) - oracle.chosen(other, tokens) > bound.worst].tolist())
    found = bound.require(torch.cat(shortfalls), "A token lies below its author's choice")
    if gaps:
        found = bound.require(torch.cat(gaps), "The engine's log-probabilities are not the author's")
    if len(seen_writing) < 2:
        raise TandemError(f"One of the two models never wrote a token that the other would not have. {REMEDY}")
    count, handoffs = sum(len(r.token_ids) for r in rollouts), sum(r.handoffs for r in rollouts)
    return f"{count} tokens and {handoffs} handoffs agree with Transformers ({found})"


def check_scores(
    rollouts: Sequence[Rollout], scores: Sequence[list[float]], model: Model, dtype: str, known: int | None = None
) -> str:
    """Check an engine's log-probabilities of the rollouts' tokens against Transformers, over the first `known` ids or
    all.
    """
    reference = oracle.load(model)
    rows = (oracle.logits(reference, rollout.prompt_ids, rollout.token_ids)[:, :known] for rollout in rollouts)
    expected = [oracle.chosen(row.log_softmax(-1), r.token_ids) for row, r in zip(rows, rollouts, strict=True)]
    gaps = (torch.cat(expected) - torch.tensor([score for text in scores for score in text])).abs()
    found = BOUNDS[dtype].require(gaps, "The engine's log-probabilities are not the model's")
    return f"{len(gaps)} log-probabilities match Transformers ({found})"
