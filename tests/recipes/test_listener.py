"""The listener's episode, on scripted models."""

import asyncio
import math
from dataclasses import replace

import pytest

from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels
from tandem_rlvr.sampling.episodes import training_episode
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.progress.metrics import sampling_metrics, step_metrics
from tests.support.episodes import PROBLEM
from tests.support.from_solo import WRONG, Scripted, needs_the_ten

TEXTS = ["It is 10.\nSo \\boxed{7}", "It is odd.\nSo \\boxed{7}", "\\boxed{7}", f"10.\n{WRONG}"]


def play(model, settings):
    texts, junior = iter(TEXTS), Scripted(model, needs_the_ten, lambda _: 0.5)
    members = {
        "senior": Member(model, Scripted(model, lambda *_: next(texts))),
        "junior": Member(model, junior, "frozen"),
    }
    episode = training_episode(find_recipe("listener"), settings, replace(PROBLEM, answer="7"), 1)
    models = RunningModels(members, Reward(), settings=settings)
    cast = Cast(models, episode.problem, episode.seeds, episode.sampling, episode.trains)
    return asyncio.run(episode.play(cast)), junior


def test_a_right_response_earns_more_if_the_junior_can_finish_it(bytewise, resolved):
    episode, junior = play(bytewise, resolved("listener", BASE_MODEL="any", ROLLOUT_N=4))
    assert [row.reward for row in episode.rows] == [1.5, 1, 1, 0]
    assert junior.prefixes == ["It is 10.\n", "It is odd.\n"]
    assert sampling_metrics([episode], 1)["tandem/sampled_accuracy"] == 0.75  # of the senior's responses alone
    assert step_metrics([episode])["reward_parts/correct"] == 0.75


def test_the_other_bonus_falls_with_the_juniors_surprise(bytewise, resolved):
    settings = resolved("listener", "recipe.bonus=cross_entropy", "recipe.weight=2", BASE_MODEL="any", ROLLOUT_N=4)
    rewards = [row.reward for row in play(bytewise, settings)[0].rows]
    assert rewards == pytest.approx([1 + 2 * math.exp(math.log(0.05))] * 3 + [0])
