"""STV's loss, as the trainer computes it, against a plain calculation."""

from types import SimpleNamespace

import pytest
import torch
from verl.utils import tensordict_utils as tu

from tandem_rlvr.models.shapes import DEFAULT_SHAPES
from tandem_rlvr.models.update import Update
from tandem_rlvr.recipes import stv
from tandem_rlvr.training.backend.worker.logprobs import TokenScores
from tandem_rlvr.training.backend.worker.teacher import DISTILL_LOSS, Teacher, TeacherStates
from tests.support import reference


def teacher(a=0.5, weight=1.0):
    settings = SimpleNamespace(recipe={"mixture": a}, tandem=SimpleNamespace(distill_weight=weight))
    return Teacher(SimpleNamespace(module=torch.nn.Identity()), stv.token_loss, settings)


@pytest.mark.parametrize("top_k", [100, 300])
@pytest.mark.parametrize("a", [0, 0.25, 0.5, 1])
def test_the_loss_and_its_gradient_are_the_plain_ones(a, top_k):
    torch.manual_seed(0)  # float32 knows a remainder to about 1e-7, so these leave far more than that, or none
    logits, hidden, head = 2 * torch.randn(1100, 300), torch.randn(1100, 8), torch.randn(300, 8)  # two blocks
    ours, plain = logits.clone().requires_grad_(), logits.clone().requires_grad_()
    likeliest, temperatures = logits.topk(top_k).indices, torch.full([1100], 0.8)
    student = TokenScores.apply(ours * 1, likeliest, temperatures, False)[0]
    found = teacher(a).losses(student, TeacherStates([], hidden, (head, None)).logprobs(likeliest, temperatures))
    expected = reference.divergence(plain / 0.8, hidden @ head.T / 0.8, top_k, a)
    (found.mean() + expected.mean()).backward()
    assert (found - expected).norm() < 1e-4 * expected.norm()
    assert (ours.grad - plain.grad).norm() < 1e-3 * plain.grad.norm()


def test_the_term_is_a_token_mean_under_both_capped_ratios_which_carry_no_gradient():
    def nested(*rows):
        return torch.nested.as_nested_tensor([torch.as_tensor(row) for row in rows], layout=torch.jagged)

    losses = torch.tensor([1.0, 10.0, 100.0, 0.0], requires_grad=True)
    logprobs = torch.tensor([0.5, 0.9, 0.5, 1.0]).log().requires_grad_()
    fields = {
        "prompts": nested([7]),
        "responses": nested([1, 2, 3]),
        "old_log_probs": nested(torch.tensor([1.0, 0.1, 0.5]).log()),
        "rollout_is_weights": nested([2.0, 0.25, 1.0]),
        **dict.fromkeys(("response_mask", "loss_mask"), nested([1, 1, 0])),
    }
    data = tu.get_tensordict(fields, {"batch_num_tokens": 8, "dp_size": 2})
    both = teacher(weight=3).added_to(lambda **arguments: (5, {}))
    loss, metrics = both(model_output={DISTILL_LOSS: nested(losses), "log_probs": nested(logprobs)}, data=data)
    loss.backward()
    term = (1 * 0.5 * 2 + 10 * 2 * 0.25) / 8 * 2
    assert (loss.item(), metrics[DISTILL_LOSS].aggregate()) == pytest.approx((5 + 3 * term, term))
    assert logprobs.grad is None


def test_what_is_kept_of_a_teacher_does_not_grow_with_vocabulary_times_tokens():
    shape = DEFAULT_SHAPES["Qwen/Qwen3-8B"]
    few, many = (Update(shape, n, n, 2, teacher_tokens=n, top_k=100) for n in (1000, 2000))
    assert 0 < many.lesson - few.lesson < 1000 * shape.vocabulary * 2 / 10
    assert Update(shape, 9000, 9000, 2, teacher_tokens=9000, top_k=100).peak > Update(shape, 9000, 9000, 2).peak
