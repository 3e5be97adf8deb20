import pytest
import torch

from tandem_rlvr.training.backend.worker import logprobs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("terms", [(0,), (1,), (0, 1)], ids=["logprob", "entropy", "both"])
def test_blocks_give_the_values_and_gradients_of_the_plain_formulas(monkeypatch, dtype, terms):
    monkeypatch.setattr(logprobs, "LOGIT_BLOCK_ROWS", 4)
    torch.manual_seed(0)
    source = (5 * torch.randn(11, 50)).to(dtype).requires_grad_()
    labels, temperatures, weights = torch.randint(50, (11,)), torch.rand(11) + 0.3, torch.randn(2, 11)
    plain = torch.distributions.Categorical(logits=source.float() / temperatures[:, None])
    expected = plain.log_prob(labels), plain.entropy()
    found = logprobs.TokenScores.apply(source.clone(), labels, temperatures, True)
    torch.testing.assert_close(found, expected)
    ours, theirs = (torch.autograd.grad(sum(each[n] @ weights[n] for n in terms), source) for each in (found, expected))
    torch.testing.assert_close(ours, theirs)
