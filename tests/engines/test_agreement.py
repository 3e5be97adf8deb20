"""The smoke check's bounds let bfloat16's rounding through, and not a model that is slightly wrong."""

import pytest
import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.models import oracle
from tandem_rlvr.studies.smoke.agreement import check_scores


def scored_by(network):
    """Random texts, each ending on the network's greedy choice, and its log-probabilities."""
    torch.manual_seed(0)
    rollouts, scores = [], []
    for prompt in torch.randint(50, (100, 20)).tolist():
        best = oracle.logits(network, prompt, [0]).float().log_softmax(-1).max(-1)
        rollouts.append(Rollout(prompt, 0, best.indices.tolist()))
        scores.append(best.values.tolist())
    return rollouts, scores


def test_rounding_passes_at_its_own_precision_only(tiny):
    rounded = scored_by(oracle.load(tiny[0]).bfloat16())
    assert "100 log-probabilities match" in check_scores(*rounded, tiny[0], "bfloat16")
    with pytest.raises(TandemError, match="not the model's"):
        check_scores(*rounded, tiny[0], "float32")


@pytest.mark.parametrize("fault", ["every weight off by 1%", "a stale matrix", "another rotary base", "a temperature"])
def test_a_slightly_wrong_model_fails_the_loosest_bound(tiny, fault):
    wrong = oracle.load(tiny[0]).requires_grad_(False)
    torch.manual_seed(0)
    if fault == "a stale matrix":
        wrong.model.layers[1].self_attn.k_proj = oracle.load(tiny[1]).model.layers[1].self_attn.k_proj
    elif fault == "another rotary base":
        wrong.model.rotary_emb.inv_freq.pow_(1.5)
    elif fault == "a temperature":
        wrong.lm_head.weight /= 0.9
    else:
        for weight in wrong.parameters():
            weight *= 1 + 0.01 * torch.randn_like(weight)
    with pytest.raises(TandemError, match="not the model's"):
        check_scores(*scored_by(wrong), tiny[0], "bfloat16")
