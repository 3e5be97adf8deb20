"""A cheaper sampler for CPUs, with vLLM's distribution.

vLLM's own sorts the vocabulary and draws noise for all of it.
"""

import torch
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch


class OneDrawSampler(torch.nn.Module):
    def __init__(self, logprobs_mode: str) -> None:
        super().__init__()
        self.logprobs_mode = logprobs_mode

    def forward(
        self,
        logits: torch.Tensor,
        generators: dict[int, torch.Generator],
        k: torch.Tensor | None,
        p: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        logits = keep_top(logits, k, p)
        logprobs = logits.log_softmax(dim=-1)
        cumulative = logits.softmax(dim=-1).cumsum(dim=-1, dtype=torch.float64)
        draws = [torch.rand(1, dtype=torch.float64, generator=generators.get(row)) for row in range(len(logits))]
        # 1 - draw lies in (0, 1], so the token found is never one of probability zero.
        sampled = torch.searchsorted(cumulative, (1 - torch.stack(draws)) * cumulative[:, -1:]).view(-1)
        return sampled, {"processed_logits": logits, "processed_logprobs": logprobs}.get(self.logprobs_mode)


def keep_top(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None) -> torch.Tensor:
    """Apply vLLM's own top-k and top-p filter, but only to the tokens that top-k can keep, ties included."""
    if k is None:
        return apply_top_k_top_p_pytorch(logits, k, p)
    lowest_kept = logits.topk(int(k.max())).values[:, -1:]
    candidates = logits.topk(int((logits >= lowest_kept).sum(dim=-1).max())).indices.sort().values
    kept = apply_top_k_top_p_pytorch(logits.gather(1, candidates), k, p)
    return logits.fill_(-torch.inf).scatter_(1, candidates, kept)
