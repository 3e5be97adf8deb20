"""One rollout in an environment, with a scripted player."""

import asyncio
import gc
import sqlite3
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

from tandem_rlvr import MalformedCall, Row, TandemError, step_ends
from tandem_rlvr.core.errors import EnvironmentFault
from tandem_rlvr.core.interaction import Interaction, interaction_figures
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.seeds import turn_seed
from tandem_rlvr.core.writing.schedules import Baton, ChatTurn, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.tasks.environments.environment import Environment, load_environment
from tests.support.games import Player, answering, play, playing

GUESS = f"{CHECKOUT}/examples/guess.py:Guess"


def three_turns():
    return answering(lambda text: (f"seen {text}", 0.5, text == "c"))


def by(author, response):
    return [turn["text"] for turn in response.turns if turn["author"] == author]


def threads_end(before):
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    return not set(threading.enumerate()) - before


def test_the_row_is_the_chat_as_the_template_gives_it(smol):
    (environment, _), player = three_turns(), Player(smol, ["a", "b", "c"])
    (response,) = asyncio.run(playing(environment, player))
    texts = zip(["user", "assistant"] * 3, ["Go.", "a", "seen a", "b", "seen b", "c"], strict=True)
    whole = smol.tokenizer.apply_chat_template([{"role": r, "content": c} for r, c in texts], return_dict=False)
    row = response.prompt_ids + response.token_ids
    assert row == whole[:-1]  # The newline after the last end-of-turn token belongs to a turn that never comes.
    assert [row[: len(prompt)] for prompt in player.prompts] == player.prompts
    assert by("senior", response) == ["a", "b", "c"]
    assert by("environment", response) == ["\nuser\nseen a\nassistant\n", "\nuser\nseen b\nassistant\n"]
    assert (response.grade.reward, response.grade.correct, response.finish_reason) == (1.5, True, "stop")


def test_no_observation_has_weight_whatever_the_recipe_gives(smol):
    (response,) = play(three_turns()[0], smol, ["a", "b", "c"])
    record = response.record()
    assert [1 - observed for observed in record["environment_mask"]] == record["senior_mask"]
    assert Row(response, 1, weights=[1] * len(response.token_ids)).token_weights == record["senior_mask"]
    assert (response.handoffs, response.sampled_mask) == (0, [1] * 6)
    assert Interaction.from_record(record["interaction"]) == response.interaction


def test_bisection_wins_every_game_and_a_group_plays_one_game(smol):
    def bisect(number, chat):
        hints = [word for word in chat.split() if word in ("higher", "lower")]
        return str(4 + sum((1 if hint == "higher" else -1) * (2 >> at) for at, hint in enumerate(hints)))

    groups = [play(load_environment(GUESS), smol, bisect, seed=seed, n=3) for seed in range(20)]
    assert all(each.grade.correct for group in groups for each in group)
    assert all(len({each.text for each in group}) == 1 for group in groups)
    assert len({group[0].text for group in groups}) > 4


def test_earlier_thinking_stays_in_the_row_and_is_no_move(qwen_like):
    moves = []
    environment, _ = answering(lambda text: (moves.append(text) or "on", 0, len(moves) == 2))
    (response,) = play(environment, qwen_like.with_thinking(True), ["plan one</think>a", "plan two</think>b"])
    assert moves == ["a", "b"]
    assert "plan one" in response.text and response.text.count("<think>") == 2


@pytest.mark.parametrize("tag", ["<|im_end|>", "<|im_start|>", "</tool_response>", "<think>"])
def test_a_special_token_in_an_observation_or_an_opening_stays_text(qwen_like, tag):
    def played(text):
        environment, _ = answering(lambda move: (text, 0, move == "b"), opening=text)
        (response,) = play(environment, qwen_like, ["a", "b"])
        return response.prompt_ids + response.token_ids

    token, row = qwen_like.tokenizer.convert_tokens_to_ids(tag), played(f"x{tag}y")
    assert row.count(token) == played("xy").count(token)
    assert qwen_like.tokenizer.decode(row).count(f"x{tag}y") == 2


def test_a_flood_is_cut_and_says_so_and_the_game_goes_on(smol):
    environment, _ = answering(lambda text: ("word " * 20_000_000 + "\ud800", text == "b", text == "b"))
    (response,) = play(environment, smol, ["a", "b"], budget=200)
    assert response.grade.correct and response.interaction.cut_observations == 1
    assert by("environment", response)[0].count("word") == 50 and "[The rest was cut.]" in response.text


@pytest.mark.parametrize(
    ("limits", "budget", "ending", "turns", "steps"),
    [({"max_turns": 2}, 500, "rounds", 2, 2), ({}, 12, "length", 1, 1), ({}, 1, "length", 1, 0)],
)
def test_limits_end_the_rollout_and_a_turn_that_is_cut_short_is_no_move(smol, limits, budget, ending, turns, steps):
    environment, instances = answering(lambda text: ("more", 0.25, False), **limits)
    (response,) = play(environment, smol, ["a"] * 9, budget=budget)
    assert (response.finish_reason, response.interaction.turns, response.grade.reward) == (ending, turns, steps / 4)
    assert len(response.token_ids) <= budget and not response.environment_mask[-1] and instances[0].is_closed


def test_a_malformed_move_is_answered_and_counted(smol):
    def reply(text):
        if text == "a":
            raise MalformedCall("Say b.")
        return None, np.float32(1), np.bool_(True)

    (response,) = play(answering(reply)[0], smol, ["a", "b"])
    assert "Error: Say b." in response.text and response.grade.correct
    figures = interaction_figures([response.interaction])
    assert [figures[f"{name}_per_rollout"] for name in ("turns", "calls", "malformed_calls")] == [2, 2, 1]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda text: ("x", float("nan"), True), "returned nan from step, where a finite number"),
        (lambda text: ("x", "1", True), "returned '1' from step, where a finite number"),
        (lambda text: ("x", None, True), "returned None from step, where a finite number"),
        (lambda text: ({"a": 1}, 0, False), "where text for the observation"),
        (lambda text: (None, 0, False), "where text for the observation"),
        (lambda text: ("x", 0, "no"), "where True or False"),
        (lambda text: ("x", 0, False, False, {}), r"where \(observation, reward, done\)"),
        (lambda text: 1 / 0, "failed in step: ZeroDivisionError"),
        (lambda text: sys.exit(3), r"failed in step: .*SystemExit\(3\)"),
        (lambda text: next(iter([])), "failed in step: .*StopIteration"),
    ],
)
def test_a_fault_is_named_and_never_scored_and_every_instance_is_closed(smol, reply, message):
    environment, instances = answering(reply)
    with pytest.raises(TandemError, match=f"On environment/0, the environment Answering .*{message}"):
        play(environment, smol, ["a"], n=4)
    assert len(instances) == 4 and all(each.is_closed for each in instances)


def test_a_hang_is_a_fault_and_its_thread_is_ended(smol):
    def spin(text):
        while True:
            pass

    (environment, instances), before = answering(spin, timeout=0.3), set(threading.enumerate())
    with pytest.raises(EnvironmentFault, match=r"did not return from step within RL_ENV_TIMEOUT=0\.3 seconds"):
        play(environment, smol, ["a"])
    assert instances[0].is_closed and threads_end(before)


def test_an_async_environment_is_bounded_too_and_is_closed_when_cancelled(smol):
    closed = []

    class Waits:
        async def reset(self, problem, seed):
            return "Go."

        async def step(self, text):
            await asyncio.Event().wait()

        async def close(self):
            await asyncio.sleep(0.01)
            closed.append(self)

    with pytest.raises(EnvironmentFault, match="did not return from step"):
        play(Environment("Waits", Waits, timeout=0.2), smol, ["a"])
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(playing(Environment("Waits", Waits), Player(smol, ["a"]), n=3), 0.5))
    assert len(closed) == 4


def test_a_slow_environment_holds_up_only_its_own_rollout(smol):
    """The first 127 can end only once the last has been let through."""
    arrivals, gate = iter(range(128)), threading.Event()

    def reply(text):
        if next(arrivals) == 127:
            gate.set()
        return "", gate.wait(30), True

    assert all(each.grade.correct for each in play(answering(reply)[0], smol, ["a"], n=128))


def test_an_instance_keeps_to_one_thread_as_sqlite_needs(smol):
    class Database:
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")

        def reset(self, problem, seed):
            return "Go."

        def step(self, text):
            return "", self.connection.execute(text).fetchone()[0], True

        def close(self):
            self.connection.close()

    assert [each.grade.reward for each in play(Environment("db", Database), smol, ["select 2"], n=8)] == [2] * 8


def test_rounds_of_128_episodes_leave_no_thread_and_no_memory_behind(smol):
    (environment, instances), before, sizes = three_turns(), set(threading.enumerate()), []
    tracemalloc.start()
    for _ in range(4):
        play(environment, smol, ["a", "b", "c"], n=128)
        assert len(instances) == 128 and all(each.is_closed for each in instances) and threads_end(before)
        instances.clear()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 100_000


def test_a_prefix_is_replayed_so_that_the_game_goes_on_from_there(smol):
    environment, _ = three_turns()
    (first,) = play(environment, smol, ["a", "b", "c"])
    ends = step_ends(first)
    assert [smol.text(first.token_ids[:end]).count("seen") for end in ends] == [1, 2]
    for cut in range(len(first.token_ids) + 1):  # within a turn, at its end, and within an observation
        script = ["" if start < cut else move for start, move in zip([0, *ends], "abc", strict=True)]
        (again,) = play(environment, smol, script, prefix=first.token_ids[:cut], parent=first)
        assert (again.token_ids, again.environment_mask) == (first.token_ids, first.environment_mask)
        assert again.grade.reward == 1.5 and not any(again.senior_mask[:cut])
    with pytest.raises(TandemError, match="needs the response that it was cut from"):
        play(environment, smol, ["a", "b", "c"], prefix=first.token_ids[: ends[0]])
    with pytest.raises(EnvironmentFault, match="answered a prefix's moves otherwise"):
        play(answering(lambda text: ("else", 0, False))[0], smol, [], prefix=first.token_ids[: ends[0]], parent=first)


def test_the_turn_schedule_draws_each_turns_author_anew_and_keeps_it_for_the_turn(smol):
    vocabulary, schedule = Vocabulary(smol.tokenizer), Schedule("turn", first_writer="senior")
    ids = vocabulary.ids("One.\n\nTwo words.")
    masks = [
        [Baton(schedule, vocabulary, turn_seed(seed, n), ChatTurn(n)).follow(ids) for n in range(3)]
        for seed in range(200)
    ]
    assert all(len(set(mask)) == 1 for turns in masks for mask in turns)
    assert {tuple(mask[0] for mask in turns) for turns in masks} == {(1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 1)}


@pytest.mark.parametrize("name", ["word", "bernoulli", "chunk", "paragraph", "sentence"])
def test_a_call_has_one_author_though_its_marks_take_several_tokens(smol, name):
    vocabulary, marks = Vocabulary(smol.tokenizer), ("<tool_call>", "</tool_call>")
    before, call, after = map(
        vocabulary.ids, ("Say a < b. So\n\n", '<tool_call>\n{"a": "b. c\n\nd e"}\n</tool_call>', " f g.\n\nh i")
    )
    masks = [
        Baton(Schedule(name), vocabulary, seed, ChatTurn(0, marks)).follow(before + call + after) for seed in range(50)
    ]
    assert all(len(set(mask[len(before) : len(before + call)])) == 1 for mask in masks)
    assert any(len(set(mask[len(before + call) :])) == 2 for mask in masks)
    unheld = [Baton(Schedule(name), vocabulary, seed).follow(before + call) for seed in range(50)]
    assert any(len(set(mask[len(before) :])) == 2 for mask in unheld)
