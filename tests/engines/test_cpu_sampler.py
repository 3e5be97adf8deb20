import pytest
import torch

pytestmark = pytest.mark.stack


@pytest.mark.parametrize(("k", "p"), [(None, None), (20, 0.8), (5, None), (None, 0.6)])
def test_the_distribution_is_vllms_own(k, p):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    from tandem_rlvr.engines.cpu_sampler import OneDrawSampler

    torch.manual_seed(0)
    rows = 6000
    logits = (torch.randn(60) * 4).round().div(3).expand(rows, -1)  # with many ties, as bf16 logits have
    k, p = (None if value is None else torch.full((rows,), value) for value in (k, p))
    expected = apply_top_k_top_p_pytorch(logits.clone(), k, p).softmax(-1)[0]
    sampled, logprobs = OneDrawSampler("processed_logprobs")(logits.clone(), {}, k, p)
    torch.testing.assert_close(logprobs[0].exp().sort().values, expected.sort().values)
    seen = torch.bincount(sampled, minlength=60) / rows
    exact = logprobs[0].exp()
    assert ((seen - exact).abs() <= 4.5 * (exact * (1 - exact) / rows).sqrt() + (exact > 0) / rows).all()
