"""The bound on the gap between an engine and a second pass lets rounding through, and not a wrong model."""

import asyncio
import math

import pytest
import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import CPU_MODEL, Model
from tandem_rlvr.training.progress.sampler_gap import GapWatch, gap

BOUND = 0.01


def sampled(logits):
    """Tokens drawn from these logits, and their log-probabilities."""
    tokens = torch.distributions.Categorical(logits=logits).sample()
    return tokens, oracle.chosen(logits.log_softmax(-1), tokens)


def gap_between(engine, trainer, sampling=Sampling(1.0)):  # noqa: B008
    tokens, recorded = sampled(engine)
    return gap(recorded, oracle.chosen(trainer.log_softmax(-1), tokens), sampling)


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return 2 * torch.randn(20_000, 50)


def test_it_estimates_the_kl_divergence(logits):
    other = logits + 0.3 * torch.randn_like(logits)
    exact = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (logits, other)))
    assert gap_between(logits, other) == pytest.approx(float(exact.mean()), rel=0.05)


@pytest.mark.parametrize("sampling", [Sampling(1.0, top_k=3), Sampling(1.0, top_p=0.7)], ids=["top-k", "top-p"])
def test_a_sampler_that_truncates_is_not_taken_for_a_wrong_one(logits, sampling):
    ranked = logits.sort(descending=True).values
    is_cut = ranked.softmax(-1).cumsum(-1) - ranked.softmax(-1) >= 0.7 if sampling.top_k < 0 else torch.arange(50) >= 3
    truncated = ranked.masked_fill(is_cut, -math.inf)
    assert gap_between(truncated, ranked) > BOUND > 1e-9 > gap_between(truncated, ranked, sampling)
    assert gap_between(truncated, ranked + torch.randn_like(ranked), sampling) > BOUND


def test_one_wild_token_does_not_stop_a_run():
    recorded = torch.zeros(1000).index_fill(0, torch.tensor(0), -20)
    assert gap(recorded, torch.zeros(1000), Sampling(1.0)) < BOUND


def test_a_gap_stops_the_run_in_its_third_step_or_before_a_save_and_so_does_nan():
    watch = GapWatch("senior", BOUND)
    for measured in (0.02, 0.02, 0.001):
        watch.add(measured)
    watch.require_fit_to_save()
    watch.add(math.nan)
    with pytest.raises(TandemError, match="due to be saved"):
        watch.require_fit_to_save()
    watch.add(0.02)
    with pytest.raises(TandemError, match="3 such steps in a row"):
        watch.add(0.02)


def test_a_model_kept_in_bfloat16_computes_what_its_float32_copy_does(tiny):
    lean, plain = oracle.load_as_stored(tiny[1]), oracle.load(tiny[1])
    assert {weight.dtype for weight in lean.parameters()} == {torch.bfloat16}
    torch.testing.assert_close(*(oracle.logits(each, [1, 2, 3], [4, 5]) for each in (lean, plain)))


def made_wrong(network, fault):
    torch.manual_seed(0)
    if fault == "logits a quarter too large":
        network.model.norm.weight *= 1.25
    elif fault == "another rotary base":
        network.model.rotary_emb.inv_freq.pow_(1.1)
    elif fault == "one matrix of another layer":
        network.model.layers[15].self_attn.k_proj = network.model.layers[16].self_attn.k_proj
    else:
        for weight in network.parameters():
            weight *= 1 + 0.05 * torch.randn_like(weight)
    return network


@pytest.mark.full
def test_the_bound_lies_between_bfloat16_and_a_wrong_model_on_a_pretrained_one(real_data, tmp_path):
    """With -s this prints the table of docs/TRAINING.md."""
    model, sampling = Model.find(CPU_MODEL), Sampling(0.6, max_tokens=128)
    prompts = model.prompt_ids([each.messages for each in read_problems(str(real_data / "gsm8k_test.jsonl"))[:8]])

    async def write():
        with LocalEngines(tmp_path / "log", 512, gpu_share=0.1, overrides={"dtype": "bfloat16"}) as engines:
            writer = Alone(Replicas([await engines.start(model)]))
            return await asyncio.gather(*(writer.write(ids, sampling, seed) for seed, ids in enumerate(prompts)))

    rollouts = asyncio.run(write())

    def gap_to(name, network):
        rows = ((oracle.logits(network, r.prompt_ids, r.token_ids).float() / 0.6).log_softmax(-1) for r in rollouts)
        recomputed = torch.cat([oracle.chosen(row, r.token_ids) for row, r in zip(rows, rollouts, strict=True)])
        found = gap(torch.tensor([each for r in rollouts for each in r.logprobs]), recomputed, sampling)
        print(f"{name}: {found:.2g} over {len(recomputed)} tokens")
        return found

    sound = [gap_to(str(dtype), oracle.load(model).to(dtype)) for dtype in (torch.float32, torch.bfloat16)]
    faults = ("another rotary base", "one matrix of another layer", "noise of 5%", "logits a quarter too large")
    *wrong, slight = (gap_to(fault, made_wrong(oracle.load(model).requires_grad_(False), fault)) for fault in faults)
    assert 3 * max(sound) < BOUND < min(wrong)
    assert slight > 3 * max(sound)  # it shows in the metric, though on so sure a model it is about at the bound
