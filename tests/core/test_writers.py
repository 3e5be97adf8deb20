import asyncio
import subprocess
import sys

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Completion, Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Paired, Relay
from tests.support.tokens import VOCABULARY, Scripted, ids

THREE_TURNS = ids("a", "\n\n", "b", "b", "\n\n", "a", "<end>")


def relay(senior, junior, **options):
    return Relay(Replicas(senior), Replicas(junior), Schedule(), VOCABULARY, **options)


def write(writer, max_tokens=50, seed=0):
    return writer.write([1], Sampling(1.0, max_tokens=max_tokens), seed)


@pytest.mark.parametrize(
    ("options", "budget", "mask", "reason"),
    [
        ({}, 50, [1, 1, 0, 0, 0, 1, 1], "stop"),
        ({}, 7, [1, 1, 0, 0, 0, 1, 1], "stop"),
        ({}, 3, [1, 1, 0], "length"),
        ({}, 2, [1, 1], "length"),
        ({"max_turns": 2}, 50, [1, 1, 0, 0, 0], "rounds"),
    ],
)
def test_how_a_relay_ends(options, budget, mask, reason):
    rollout = asyncio.run(write(relay([Scripted(THREE_TURNS)], [Scripted(THREE_TURNS)], **options), budget))
    assert (rollout.token_ids, rollout.senior_mask, rollout.finish_reason) == (THREE_TURNS[: len(mask)], mask, reason)


def test_each_turn_has_its_own_seed_and_the_rest_of_the_budget():
    engine = Scripted(THREE_TURNS)
    asyncio.run(write(relay([engine], [engine])))
    assert len({request.seed for request in engine.requests}) == 3
    assert [request.sampling.max_tokens for request in engine.requests] == [50, 48, 45]


def test_an_engine_without_the_scheduler_plugin_is_caught():
    stock = Scripted(THREE_TURNS, keeps_turns=False)
    with pytest.raises(TandemError, match="without tandem's scheduler"):
        asyncio.run(write(relay([stock], [stock])))


@pytest.mark.parametrize(("bodies", "cause"), [(None, "holds no junior"), ([0] * 7, "gave to the other")])
def test_a_paired_engine_must_account_for_every_token(bodies, cause):
    class Unaccountable(Scripted):
        async def generate(self, request):
            return Completion(THREE_TURNS, [0.0] * 7, "stop", bodies=bodies)

    with pytest.raises(TandemError, match=cause):
        asyncio.run(write(Paired(Replicas([Unaccountable([])]), Schedule(), VOCABULARY)))


def test_live_rollouts_fit_the_caches_and_stay_on_their_replica():
    seniors, junior = (
        [Scripted(THREE_TURNS, cache_tokens=70), Scripted(THREE_TURNS, cache_tokens=70)],
        Scripted(THREE_TURNS),
    )
    team = relay(seniors, [junior])

    async def six():
        await asyncio.gather(*(write(team, seed=seed) for seed in range(6)))

    asyncio.run(six())
    for senior in seniors:  # each has room for one rollout, so both its turns come before the next one's
        assert [len(request.prompt_ids) for request in senior.requests] == [1, 6] * 3


@pytest.mark.parametrize(("prompts", "together"), [([1, 1, 1, 1], 4), ([1, 2, 3, 4], 1)])
def test_a_shared_prompt_takes_room_once(prompts, together):
    replicas, live, most = Replicas([Scripted([], cache_tokens=200)]), [], []

    async def hold(token):
        async with replicas.reserve([token] * 100, 10, wait_for_room=True):
            live.append(token)
            await asyncio.sleep(0)
            most.append(len(live))
            live.pop()

    async def twice():
        for _ in range(2):
            await asyncio.gather(*map(hold, prompts))

    asyncio.run(twice())
    assert max(most[:4]) == max(most[4:]) == together


def test_the_method_and_the_command_line_import_nothing_heavy():
    program = (
        "import sys, tandem_rlvr.core.writing.writers, tandem_rlvr.cli, tandem_rlvr.training.launch.launcher;"
        "print({'torch', 'vllm', 'verl', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
