"""Both engines, on real vLLM, against plain Transformers. The caches and the steps are far too small for the batch."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import pytest
import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing import replicas
from tandem_rlvr.core.writing.generation import Sampling, SamplingUntil
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import SCHEDULES, Schedule
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models import oracle
from tandem_rlvr.studies.smoke.agreement import check_rollouts, check_scores

pytestmark = pytest.mark.stack

# In float32 no tie survives, so results can be compared exactly.
CRAMPED = {"dtype": "float32", "num_gpu_blocks_override": 48, "max_num_batched_tokens": 96, "max_num_seqs": 32}
GREEDY = Sampling(0.0, max_tokens=70)


@pytest.fixture(scope="module")
def teams(tiny, complete, tmp_path_factory):
    with LocalEngines(tmp_path_factory.mktemp("engines") / "log", 256, gpu_share=0.1, overrides=CRAMPED) as engines:
        yield {name: complete(engines.team(*tiny, Schedule(), name))[0] for name in ("relay", "paired")}


@pytest.fixture(scope="module")
def prompts(tiny):
    return tiny[0].prompt_ids([[{"role": "user", "content": f"{n * 7919} + " * 6 + "?"}] for n in range(1, 49)])


@pytest.fixture(scope="module")
def write(complete, prompts):
    def write(writer, sampling=GREEDY, seeds=range(48)):
        return complete(*(writer.write(prompts[seed % len(prompts)], sampling, seed) for seed in seeds))

    return write


def outcome(rollouts):
    return [(rollout.token_ids, rollout.senior_mask, rollout.finish_reason) for rollout in rollouts]


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_greedy_token_is_its_authors_on_both_engines(teams, write, tiny, name):
    schedule = Schedule(name, max_gap_tokens=6, chunk_size=4)
    relayed, paired = (write(replace(team, schedule=schedule)) for team in teams.values())
    check_rollouts(relayed, schedule, *tiny, "float32")
    assert outcome(paired) == outcome(relayed)


def test_the_oracle_notices_swapped_models(teams, write, tiny):
    with pytest.raises(TandemError, match="below its author's choice"):
        check_rollouts(write(teams["relay"], seeds=range(4)), Schedule(), *reversed(tiny), "bfloat16")


@pytest.mark.parametrize("engine", ["relay", "paired"])
def test_every_kind_of_break_and_ending(teams, write, tiny, engine):
    tokenizer, kinds = tiny[0].tokenizer, Counter()
    for rollout in write(teams[engine], Sampling(1.0, max_tokens=30), range(160)):
        tokens, mask = rollout.token_ids, rollout.senior_mask
        assert mask == oracle.authors(tokens, Schedule(), rollout.seed, tokenizer)
        assert max(tokens) < len(tokenizer)
        assert (rollout.finish_reason == "stop") == (tokens[-1] == tokenizer.eos_token_id)
        assert tokenizer.eos_token_id not in tokens[:-1]
        assert rollout.finish_reason == "stop" or len(tokens) == 30
        for token, (author, following) in zip(tokens, pairwise(mask), strict=False):
            text = tokenizer.decode([token])
            kinds["whole" if text == "\n\n" else "inside" if "\n\n" in text else "across"] += author != following
        kinds[rollout.finish_reason, mask[-1]] += len(set(mask[-2:])) == 1
    assert set(+kinds) == {"whole", "inside", "across", ("stop", 0), ("stop", 1), ("length", 0), ("length", 1)}


@pytest.mark.parametrize("name", SCHEDULES)
def test_equal_greedy_models_write_the_solo_text(teams, write, name):
    seniors = teams["relay"].seniors
    together = write(replace(teams["relay"], juniors=seniors_again(seniors), schedule=Schedule(name)), seeds=range(12))
    assert sum(rollout.handoffs for rollout in together) > 0
    assert [r.token_ids for r in together] == [r.token_ids for r in write(Alone(seniors), seeds=range(12))]


def seniors_again(seniors):
    return Replicas(seniors.engines)


@pytest.mark.parametrize("engine", ["relay", "paired"])
def test_p_of_one_is_solo_even_when_sampling(teams, write, engine):
    sampling, alone = Sampling(0.8, 0.9, 20, 40), replace(teams[engine], schedule=Schedule("word", 1.0))
    assert outcome(write(alone, sampling)) == outcome(write(Alone(teams["relay"].seniors), sampling))


def test_the_paired_engine_validates_with_the_senior_alone(teams, write):
    assert outcome(write(Alone(teams["paired"].engines))) == outcome(write(Alone(teams["relay"].seniors)))


def test_solo_requests_run_one_body_and_leave_a_team_no_half_written_cache(teams, write, complete, tiny):
    (holder,) = teams["paired"].engines.engines
    complete(holder.llm.reset_prefix_cache(), holder.call_workers("take_work_counts"))
    write(Alone(teams["paired"].engines), seeds=range(4))
    alone = complete(holder.call_workers("take_work_counts"))[0][0]
    together = write(teams["paired"], seeds=range(4))
    both = complete(holder.call_workers("take_work_counts"))[0][0]
    assert alone["body_rows"] == alone["tokens"]
    assert both["body_rows"] == sum(rollout.forwarded_tokens for rollout in together) > 1.5 * both["tokens"]
    check_rollouts(together, Schedule(), *tiny, "float32")


def test_solo_requests_may_share_their_steps_with_a_teams(teams, complete, prompts, tiny):
    team, alone = replace(teams["paired"], schedule=Schedule("word")), Alone(teams["paired"].engines)
    short, long = Sampling(0.0, max_tokens=12), Sampling(0.0, max_tokens=40)  # so that the last steps are solo alone
    written = complete(
        *(each.write(ids, how, 1) for ids in prompts[:4] for each, how in ((team, short), (alone, long)))
    )
    check_rollouts(written[::2], Schedule("word"), *tiny, "float32")
    check_scores(solo := written[1::2], [each.logprobs for each in solo], tiny[0], "float32", tiny[0].token_count)


@pytest.mark.parametrize("name", ["word", "paragraph"])
def test_only_the_writer_attends(teams, write, complete, name):
    (holder,) = teams["paired"].engines.engines
    complete(holder.llm.reset_prefix_cache(), holder.call_workers("take_work_counts"))
    written = write(replace(teams["paired"], schedule=Schedule(name)), seeds=range(4))
    attended = complete(holder.call_workers("take_work_counts"))[0][0]["attended"]
    alone = sum(len(r.prompt_ids) + position for r in written for position in range(len(r.token_ids)))
    assert sum(rollout.handoffs for rollout in written) > 4
    assert 1 <= attended / alone < 1.1


def test_a_prefix_is_cached_only_as_far_as_both_bodies_have_read_it(teams, complete, prompts, tiny):
    team = teams["paired"]
    complete(team.engines.engines[0].llm.reset_prefix_cache())
    seniors_own = replace(team, schedule=Schedule("word", senior_probability=1))
    juniors_own = replace(team, schedule=Schedule("word", senior_probability=0))
    in_turns = replace(team, schedule=Schedule("chunk", chunk_size=2))
    for number, (first, is_read_by_both) in enumerate([(seniors_own, False), (in_turns, True)]):
        tries = complete(*(first.write(prompt, GREEDY, 0) for prompt in prompts[8 * number : 8 * number + 8]))
        begun = next(rollout for rollout in tries if len(rollout.token_ids) == GREEDY.max_tokens)
        (carried_on,) = complete(juniors_own.write(begun.prompt_ids + begun.token_ids, GREEDY, 0))
        assert (carried_on.cached_tokens > len(begun.prompt_ids)) == is_read_by_both
        reference = oracle.logits(oracle.load(tiny[1]), carried_on.prompt_ids, carried_on.token_ids)
        assert reference[:, : len(tiny[1].tokenizer)].argmax(-1).tolist() == carried_on.token_ids


@pytest.mark.parametrize("engine", ["relay", "paired"])
def test_batch_order_preemption_and_split_prefills_change_nothing(teams, write, complete, engine):
    """Also needs the seeded-prefill patch, without which the engine dies."""
    team, sampling = replace(teams[engine], schedule=Schedule("word", max_gap_tokens=4)), Sampling(0.7, max_tokens=70)
    (holder,) = teams["paired"].engines.engines
    complete(holder.llm.reset_prefix_cache(), holder.call_workers("take_work_counts"))
    crowded = write(team, sampling)
    if engine == "paired":
        scheduled = complete(holder.call_workers("take_work_counts"))[0][0]["tokens"]
        assert scheduled > sum(len(r.prompt_ids) + len(r.token_ids) for r in crowded), "nothing was preempted"
    assert outcome(write(team, sampling, reversed(range(48)))) == outcome(crowded)[::-1]
    assert [outcome(write(team, sampling, [seed]))[0] for seed in range(3)] == outcome(crowded[:3])
    assert fmean(author for rollout in crowded for author in rollout.senior_mask) == pytest.approx(0.5, abs=0.05)


def test_a_cache_too_small_for_the_batch_does_not_thrash(teams, write, complete, monkeypatch):
    team = replace(teams["relay"], schedule=Schedule("chunk", chunk_size=8))

    def recomputed(rollouts):
        return sum(rollout.context_tokens - rollout.cached_tokens for rollout in rollouts)

    def afresh(*batches):
        complete(*(side.engines[0].llm.reset_prefix_cache() for side in (team.seniors, team.juniors)))
        return [rollout for seeds in batches for rollout in write(team, seeds=seeds)]

    roomy, bounded = afresh(*(range(start, start + 4) for start in range(0, 48, 4))), afresh(range(48))
    assert sum(len(r.prompt_ids) + len(r.token_ids) for r in bounded) > 2 * team.seniors.engines[0].cache_tokens
    monkeypatch.setattr(replicas, "USABLE_CACHE_SHARE", 1000)
    unbounded = afresh(range(48))
    assert outcome(bounded) == outcome(roomy) == outcome(unbounded)
    assert recomputed(bounded) < 1.1 * recomputed(roomy)
    assert recomputed(unbounded) > 1.5 * recomputed(roomy)


@pytest.mark.parametrize("engine", ["relay", "paired"])
def test_sampling_follows_the_authors_distribution_across_handoffs(teams, complete, prompts, tiny, engine):
    """With one model on both sides of the relay, that is solo's distribution.

    Each token's place in its exact cumulative distribution must be uniform, and independent of the token before.
    """
    team = replace(teams[engine], schedule=Schedule("chunk"))
    senior, junior = map(oracle.load, tiny)
    if engine == "relay":
        team, junior = replace(team, juniors=seniors_again(team.seniors)), senior
    rollouts = complete(*(team.write(prompts[0], Sampling(1.0, max_tokens=5), seed) for seed in range(500)))
    tokens = torch.tensor([rollout.token_ids for rollout in rollouts if len(rollout.token_ids) == 5])
    texts = torch.cat([torch.tensor(prompts[0]).expand(len(tokens), -1), tokens], dim=1)
    with torch.no_grad():
        logits = [model(texts).logits[:, -6:-1, : len(tiny[0].tokenizer)] for model in (senior, junior)]
    probabilities = torch.stack([logits[position % 2][:, position] for position in range(5)], dim=1).softmax(-1)
    chosen = probabilities.gather(2, tokens[..., None])[..., 0]
    reported = torch.tensor([rollout.logprobs for rollout in rollouts if len(rollout.token_ids) == 5])
    torch.testing.assert_close(reported, chosen.log(), atol=1e-3, rtol=0)
    jitter = torch.rand(chosen.shape, generator=torch.Generator().manual_seed(0))
    places = probabilities.cumsum(-1).gather(2, tokens[..., None])[..., 0] - jitter * chosen
    quarters = (places * 4).long().clamp(0, 3)
    for first, second in ((0, 1), (2, 3), (0, 2), (2, 4)):
        cells = torch.bincount(4 * quarters[:, first] + quarters[:, second], minlength=16).float()
        assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 44.3  # chi-squared, 15 degrees, p = 0.0001


def test_an_aborted_request_raises(teams, complete, prompts):
    import asyncio

    (engine,) = teams["relay"].seniors.engines

    async def abort_soon():
        while not engine.llm.output_processor.request_states:
            await asyncio.sleep(0)
        await engine.llm.abort(list(engine.llm.output_processor.request_states), internal=True)

    with pytest.raises(TandemError, match="aborted"):
        complete(teams["relay"].write(prompts[0], GREEDY, 0), abort_soon())


def test_a_stop_string_ends_a_response_on_its_last_token_even_across_a_handoff(teams, write, tiny):
    decode, schedule = tiny[0].tokenizer.decode, Schedule("chunk", chunk_size=1)
    writers = [Alone(teams["relay"].seniors), *(replace(team, schedule=schedule) for team in teams.values())]
    for writer in writers:
        free = write(writer, Sampling(1.0, max_tokens=30), range(8))
        pairs = (decode(pair) for each in free for pair in pairwise(each.token_ids[5:-1]))
        string = next(text for text in pairs if text.isascii())
        stopped = write(writer, SamplingUntil(1.0, max_tokens=30, stop_strings=(string,)), range(8))
        for whole, cut in zip(free, stopped, strict=True):
            ends = [n for n in range(1, len(whole.token_ids) + 1) if string in decode(whole.token_ids[:n])]
            assert cut.token_ids == whole.token_ids[: min(ends, default=None)]
            assert cut.finish_reason == ("stop" if ends else whole.finish_reason)
