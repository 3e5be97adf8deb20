"""TTRL's and CoVerRL's episodes, on a scripted model."""

import asyncio
from dataclasses import replace

import pytest

from tandem_rlvr import Sampling, TandemError, Trained
from tandem_rlvr.recipes import coverrl, ttrl
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels, Seeds
from tandem_rlvr.sampling.episodes import summary_of_step, training_episode
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.sampling.recipe import Recipe
from tests.support.episodes import PROBLEM, Letters, played
from tests.support.scripted import FAIL, PASS, Scripted, box, play, playing

ANSWERS = [1, 2, 2, 1, None, 1, 3, 1, 4, 1]  # the gold is 1


@pytest.fixture
def settings(resolved):
    def settings(*overrides, name="coverrl", **variables):
        small = ["recipe.revisions=2"] if name == "coverrl" else []
        return resolved(name, *small, *overrides, **{"BASE_MODEL": "any", "ROLLOUT_N": 10} | variables)

    return settings


def rewards(episode):
    return {name.rpartition("/")[2]: [row.reward for row in group] for name, group in episode.groups.items()}


def test_ttrl_lets_all_vote_and_trains_on_the_first_half(settings):
    episode = play("ttrl", settings(name="ttrl"), Scripted([2, 2, None, 1, 2, 1, 1, 1, 1, 1]))
    assert rewards(episode) == {"solve": [1, 1, 0, 2, 1]} and len(episode.rows) == 10


def test_each_role_has_its_own_groups_and_only_a_rejection_in_form_is_revised(settings):
    model = Scripted(ANSWERS, verify=[PASS, "fine", FAIL, PASS, FAIL, "a mistake", PASS, "hm"], revise=[1, 3, None, 1])
    episode = play("coverrl", settings(), model)
    assert rewards(episode) == {
        "solve": [2, 1, 1, 2, 0],
        "verify+": [2, 1, 1, 2],  # five agree, and m is even
        "verify-": [2, 1, 1, 0],
        "revise0": [2, 1],
        "revise1": [0, 2],
    }
    solutions = episode.responses[:10]
    parents = [solutions.index(row.response.parent) for row in episode.rows if row.response.role == "verify"]
    assert parents == [0, 3, 5, 7, 6, 6, 6, 6]  # the first that agree, and the earliest of the rarest answers
    assert all(box(3) in prompt and FAIL in prompt for prompt in model.prompts["revise"][2:])
    records = list(episode.records({}))
    assert [record["verdict"] for record in records[10:14]] == [True, None, False, True]
    assert records[1]["reward_parts"] == {"format": 1, "accuracy": 0, "correct": 0}
    assert "correct" not in records[10]["reward_parts"]


def test_an_unparsed_solution_is_the_negative_only_as_a_last_resort(settings):
    episode = play("coverrl", settings(), Scripted([None, *[1] * 9]))
    assert episode.groups["s/0/verify-"][0].response.parent.text == box(None)


def test_a_filtered_problem_trains_nothing_and_nothing_more_is_sampled_for_it(settings):
    model = Scripted(ANSWERS, verify=[PASS, PASS, FAIL, FAIL])
    episode = play("coverrl", settings(), model)
    assert not episode.groups and {role: len(some) for role, some in model.prompts.items()} == {
        "solve": 10,
        "verify": 4,
    }
    assert "The filter dropped every problem" in summary_of_step(find_recipe("coverrl"), [episode]).fault


@pytest.mark.parametrize(("answers", "fate"), [([1], "unanimous"), (range(10), "scattered"), ([None], "scattered")])
def test_without_a_dissent_or_a_second_vote_the_solutions_alone_are_kept(settings, answers, fate):
    episode = play("coverrl", settings(), Scripted(answers))
    assert list(rewards(episode)) == ["solve"] and {row.notes["fate"] for row in episode.rows} == {fate}


def test_the_three_ablations(settings):
    def verified(group, *overrides, **script):
        chosen = settings(*overrides)
        episodes = (play("coverrl", chosen, Scripted(ANSWERS, **script), replace(PROBLEM, index=n)) for n in range(40))
        return [
            {each.responses.index(row.response.parent) for row in each.rows if row.group == group} for each in episodes
        ]

    assert verified("verify-", "recipe.filter=false", verify=[FAIL]) == [{6}] * 40
    assert set.union(*verified("verify-", "recipe.negative=random")) == {1, 2, 4, 6, 8}
    unanchored = verified("verify+", "recipe.anchored=false")
    assert set(map(len, unanchored)) == {1} and set.union(*unanchored) == {0, 3, 5, 7, 9}


def test_the_filters_control_drops_its_share_of_problems_whatever_the_verifier_says(settings):
    chosen = settings("recipe.filter=false", "recipe.drop_share=0.75")
    episodes = [play("coverrl", chosen, Scripted(ANSWERS, verify=[FAIL]), replace(PROBLEM, index=n)) for n in range(80)]
    kept = [episode for episode in episodes if episode.groups]
    assert 12 <= len(kept) <= 28 and {row.notes["fate"] for each in kept for row in each.rows} == {"verified"}
    assert all(len(episode.responses) == 10 for episode in episodes if not episode.groups)  # the solutions alone


def test_diagnostics_give_the_labels_before_and_after_the_filter(settings):
    scripts = [
        Scripted(ANSWERS, verify=[PASS] * 4 + [FAIL, PASS], revise=[1, 2]),
        Scripted([2] * 6 + [1] * 4, verify=[FAIL]),  # wrong, and filtered
        Scripted([2] * 8 + [1] * 2),  # wrong, and passed
    ]
    episodes = [play("coverrl", settings(), each, replace(PROBLEM, index=n)) for n, each in enumerate(scripts)]
    found = coverrl.metrics([row for episode in episodes for row in episode.rows]).numbers
    expected = {
        "label_accuracy": 1 / 3,
        "label_accuracy_after_filter": 1 / 2,
        "filtered_frac": 1 / 3,
        "majority_ratio_when_wrong": 0.7,
        "solve/majority_ratio_when_right": 5 / 9,
        "solve/majority_ratio_when_wrong": 0.8,
        "solve/reward_accuracy": 1 / 2,
        "solve/format_rate": 0.9,
        "verify/rows": 24,
        "verify/label_accuracy": 8 / 24,
        "verify/reward_accuracy": 8 / 24,
        "revise/rows": 2,
        "revise/reward_accuracy": 1,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert set(coverrl.SHOWN.values()) | set(ttrl.SHOWN.values()) <= found.keys()


def test_answers_change_no_reward_and_without_them_only_the_diagnostics_are_missing(settings):
    episodes = [
        play("coverrl", settings(), Scripted(ANSWERS, verify=[PASS] * 3 + [FAIL]), replace(PROBLEM, answer=answer))
        for answer in ("1", "2", "")
    ]
    assert rewards(episodes[0]) == rewards(episodes[1]) == rewards(episodes[2])
    assert [coverrl.metrics(each.rows).numbers.get("label_accuracy") for each in episodes] == [1, 0, None]


def test_an_episode_cannot_see_the_answer_or_grade_by_it(settings):
    async def episode(problem, cast, step):
        (response,) = await cast.write("policy", n=1)
        assert response.problem == problem == replace(PROBLEM, answer="")
        await cast.grade([response])

    told = replace(PROBLEM, reference="It is 1.", columns={"answer": 1})
    peek = training_episode(Recipe("peek", {"policy": Trained()}, episode), settings(), told, 1)
    with pytest.raises(TandemError, match="no answer to grade by"):
        asyncio.run(played(peek, settings(), policy=Scripted([1])))


def test_no_turn_waits_for_another_problems(settings):
    async def both():
        class Stuck(Scripted):
            async def write(self, *arguments):
                await asyncio.Event().wait()

        stuck = asyncio.create_task(playing("coverrl", settings(), Stuck([1]), replace(PROBLEM, index=1)))
        done = await asyncio.wait_for(playing("coverrl", settings(), Scripted(ANSWERS, [PASS] * 4 + [FAIL])), 60)
        return stuck.cancel(), done

    was_waiting, episode = asyncio.run(both())
    assert was_waiting and "revise3" in rewards(episode)


@pytest.mark.parametrize(
    ("script", "variables", "cause"),
    [
        ({"solve": [None]}, {}, "No solution has a boxed answer"),
        ({"solve": range(10)}, {}, "so this was TTRL"),
        ({"solve": ANSWERS, "verify": ["Looks fine"]}, {}, "None of 8 verifications ends with a verdict"),
        ({"solve": ANSWERS}, {"MAX_PROMPT": 200}, "outgrow MAX_PROMPT"),
        ({"solve": ANSWERS, "verify": [PASS] * 4 + [FAIL]}, {"MAX_PROMPT": 400}, "outgrow MAX_PROMPT"),
    ],
)
def test_what_goes_wrong_is_named(settings, script, variables, cause):
    episode = play("coverrl", settings(**variables), Scripted(**script))
    assert cause in coverrl.metrics(episode.rows).fault and bool(episode.overlong_prompts) == bool(variables)


@pytest.mark.parametrize("answers", [ANSWERS, [1]])
def test_a_sound_step_is_not(settings, answers):
    assert coverrl.metrics(play("coverrl", settings(), Scripted(answers, [PASS] * 4 + [FAIL])).rows).fault is None


def test_a_chat_that_ends_with_an_assistants_message_is_refused(settings):
    cast = Cast(
        RunningModels({"policy": Member(Letters(), Scripted([1]))}, Reward()), PROBLEM, Seeds([1, 2], ()), Sampling(1)
    )
    with pytest.raises(TandemError, match="ends with an assistant's message"):
        asyncio.run(cast.write("policy", messages=[*PROBLEM.messages, {"role": "assistant", "content": "So"}]))
