"""Our rollouts' fields, through verl's own advantage and loss functions."""

from functools import partial

import numpy as np
import pytest
import torch

from tandem_rlvr.training.backend.batch import Batch
from tests.support import reference
from tests.support.episodes import row

MASKS = [[1, 1, 0, 0, 1], [1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 0, 0, 0]]


def through_verl(settings, masks, rewards, junior_weight=0):
    """The loss, and for each rollout its new and old log-probabilities."""
    from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
    from verl.utils import tensordict_utils as tu
    from verl.workers.config import ActorConfig
    from verl.workers.utils.losses import ppo_loss
    from verl.workers.utils.padding import response_to_nested

    from tandem_rlvr.training.backend.worker.weighted_loss import with_weights

    torch.manual_seed(0)
    rows = [
        row(reward, mask, [by or junior_weight for by in mask]) for mask, reward in zip(masks, rewards, strict=True)
    ]
    batch = Batch({"group": rows}, settings, ranks=1)
    data = tu.list_of_dict_to_tensordict(list(batch.fields().values()))
    for name in ("prompts", "responses", "response_mask", "rm_scores"):
        data[name] = torch.nested.as_nested_tensor(list(data[name].unbind()), layout=torch.jagged)
    padded = data.select("rm_scores", "response_mask").to_padded_tensor()
    advantages, _ = compute_grpo_outcome_advantage(padded["rm_scores"], padded["response_mask"], np.zeros(len(masks)))
    old = [-torch.rand(len(mask)) for mask in masks]
    new = [(row + 0.6 * torch.randn(len(row))).requires_grad_() for row in old]  # far enough to meet each clip
    data["advantages"] = response_to_nested(advantages, data["response_mask"])
    data["old_log_probs"] = torch.nested.as_nested_tensor(old, layout=torch.jagged)
    tu.assign_non_tensor(data, dp_size=1, batch_num_tokens=float(data["loss_mask"].sum()), global_batch_size=len(masks))
    # The model's output has a row for each position, each scoring the next token.
    output = torch.nested.as_nested_tensor([torch.nn.functional.pad(row, (1, 1)) for row in new], layout=torch.jagged)
    config = ActorConfig(strategy="fsdp2", rollout_n=len(masks), use_dynamic_bsz=True)
    loss = with_weights(partial(ppo_loss, config), batch.weights) if batch.is_weighted else partial(ppo_loss, config)
    value, metrics = loss(model_output={"log_probs": output}, data=data)
    assert metrics["actor/pg_loss"].aggregate() == pytest.approx(value.item(), abs=1e-6)
    return value, new, old


def test_the_gradient_is_senior_only_grpos_and_exactly_zero_at_junior_tokens(resolved):
    rewards = [0.0, 1.0, 0.0, 1.0]  # the junior ends both rewarded rollouts
    loss, new, old = through_verl(resolved(), MASKS, rewards)
    by_hand = reference.loss(new, old, reference.advantages([{"reward": r} for r in rewards]), MASKS)
    gradient, expected = (torch.cat(torch.autograd.grad(value, new)) for value in (loss, by_hand))
    by_senior = torch.tensor([author for mask in MASKS for author in mask]).bool()
    assert (gradient[~by_senior] == 0).all()
    assert gradient.min() < 0 < gradient.max()
    torch.testing.assert_close(gradient, expected)


@pytest.mark.parametrize("weight", [0.25, 1.0])
def test_a_junior_weight_scales_its_tokens_and_the_denominator(resolved, weight):
    rewards = [0.0, 1.0, 0.0, 1.0]
    loss, new, old = through_verl(resolved(), MASKS, rewards, weight)
    weights = [[author or weight for author in mask] for mask in MASKS]
    by_hand = reference.loss(new, old, reference.advantages([{"reward": r} for r in rewards]), weights)
    gradient, expected = (torch.cat(torch.autograd.grad(value, new)) for value in (loss, by_hand))
    assert gradient[torch.tensor([author for mask in MASKS for author in mask]) == 0].any()
    torch.testing.assert_close(gradient, expected)


@pytest.mark.parametrize(("masks", "rewards"), [([[0, 0], [0, 0, 0]], [0.0, 1.0]), (MASKS, [1.0] * 4)])
def test_nothing_to_learn_from_gives_a_zero_gradient_and_no_nan(resolved, masks, rewards):
    loss, new, _ = through_verl(resolved(), masks, rewards)
    assert loss == 0
    assert not torch.cat(torch.autograd.grad(loss, new)).any()
