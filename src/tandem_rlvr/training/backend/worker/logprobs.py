"""Log-probabilities and entropies from logits, a block of rows at a time.

Without flash-attn verl loops over the rows one by one, and holds four copies of the logits. This holds one.
"""

from collections.abc import Iterator
from typing import Any

import torch

from tandem_rlvr.models.update import LOGIT_BLOCK_ROWS


class TokenScores(torch.autograd.Function):
    """Each row's log-probability of its label and, if asked for, its entropy. Computes in float32."""

    @staticmethod
    def forward(
        context: Any, logits: torch.Tensor, labels: torch.Tensor, temperatures: torch.Tensor, with_entropy: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        context.save_for_backward(logits, labels, temperatures)
        context.set_materialize_grads(False)
        chosen, entropy = (logits.new_zeros(len(logits), dtype=torch.float32) for _ in range(2))
        for rows in _blocks(logits):
            logprobs = _logprobs(logits[rows], temperatures[rows])
            chosen[rows] = logprobs.gather(1, labels[rows, None])[:, 0]
            if with_entropy:
                entropy[rows] = _entropy(logprobs)
            del logprobs  # before the next block is made
        return chosen, entropy

    @staticmethod
    def backward(context: Any, of_chosen: torch.Tensor | None, of_entropy: torch.Tensor | None) -> tuple[Any, ...]:
        """Writes the gradient over the logits, which nothing reads again."""
        logits, labels, temperatures = context.saved_tensors
        of_chosen = torch.zeros_like(temperatures) if of_chosen is None else of_chosen
        for rows in _blocks(logits):
            logprobs = _logprobs(logits[rows], temperatures[rows])
            factor = of_chosen[rows, None]
            if of_entropy is not None:
                factor = (logprobs + _entropy(logprobs)[:, None]).mul_(of_entropy[rows, None]).add_(factor)
            gradient = logprobs.exp_().mul_(factor).neg_().scatter_add_(1, labels[rows, None], of_chosen[rows, None])
            logits[rows] = gradient.div_(temperatures[rows, None])
            del logprobs, factor, gradient
        return logits, None, None, None


def _blocks(logits: torch.Tensor) -> Iterator[slice]:
    return (slice(start, start + LOGIT_BLOCK_ROWS) for start in range(0, len(logits), LOGIT_BLOCK_ROWS))


def _logprobs(logits: torch.Tensor, temperatures: torch.Tensor) -> torch.Tensor:
    return logits.to(torch.float32, copy=True).div_(temperatures[:, None]).log_softmax(1)


def _entropy(logprobs: torch.Tensor) -> torch.Tensor:
    return -logprobs.exp().mul_(logprobs).sum(1)
