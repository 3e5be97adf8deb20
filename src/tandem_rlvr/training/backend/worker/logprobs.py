"""Log-probabilities and entropies from logits, a block of rows at a time.

Without flash-attn verl loops over the rows one by one, and holds four copies of the logits. This holds one.
"""

from collections.abc import Iterator
from typing import Any

import torch

from tandem_rlvr.models.update import LOGIT_BLOCK_ROWS


class TokenScores(torch.autograd.Function):
    """Computes, in float32, each row's log-probability of its labels, and its entropy if that is asked for."""

    @staticmethod
    def forward(
        context: Any, logits: torch.Tensor, labels: torch.Tensor, temperatures: torch.Tensor, with_entropy: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        context.save_for_backward(logits, labels, temperatures)
        context.set_materialize_grads(False)
        chosen, entropy = (logits.new_zeros(size, dtype=torch.float32) for size in (labels.shape, len(logits)))
        for rows in _blocks(logits):
            logprobs = _logprobs(logits[rows], temperatures[rows])
            chosen[rows] = logprobs.gather(1, _columns(labels[rows])).view_as(chosen[rows])
            if with_entropy:
                entropy[rows] = _entropy(logprobs)
            del logprobs  # before the next block is made
        return chosen, entropy

    @staticmethod
    def backward(context: Any, of_chosen: torch.Tensor | None, of_entropy: torch.Tensor | None) -> tuple[Any, ...]:
        """Return the gradient of the logits. It is written over the logits, which nothing reads again."""
        logits, labels, temperatures = context.saved_tensors
        labels = _columns(labels)
        of_chosen = torch.zeros_like(labels, dtype=torch.float32) if of_chosen is None else _columns(of_chosen)
        for rows in _blocks(logits):
            logprobs = _logprobs(logits[rows], temperatures[rows])
            factor = of_chosen[rows].sum(1, keepdim=True)
            if of_entropy is not None:
                factor = (logprobs + _entropy(logprobs)[:, None]).mul_(of_entropy[rows, None]).add_(factor)
            gradient = logprobs.exp_().mul_(factor).neg_().scatter_add_(1, labels[rows], of_chosen[rows])
            logits[rows] = gradient.div_(temperatures[rows, None])
            del logprobs, factor, gradient
        return logits, None, None, None


def _columns(values: torch.Tensor) -> torch.Tensor:
    return values if values.dim() == 2 else values[:, None]


def _blocks(logits: torch.Tensor) -> Iterator[slice]:
    return (slice(start, start + LOGIT_BLOCK_ROWS) for start in range(0, len(logits), LOGIT_BLOCK_ROWS))


def _logprobs(logits: torch.Tensor, temperatures: torch.Tensor) -> torch.Tensor:
    return logits.to(torch.float32, copy=True).div_(temperatures[:, None]).log_softmax(1)


def _entropy(logprobs: torch.Tensor) -> torch.Tensor:
    return -logprobs.exp().mul_(logprobs).sum(1)
