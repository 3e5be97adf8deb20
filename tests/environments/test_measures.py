"""The measures that start from solo's texts, for a scripted agent with tools."""

import asyncio
import math

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.text_relay import Reply, TextRelay
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.evaluation.from_solo.monitor import Monitor, monitor
from tandem_rlvr.evaluation.from_solo.reliance import ANSWER_CUE, reliance
from tandem_rlvr.evaluation.from_solo.takeover import takeover
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.evaluation.plan import Selection
from tandem_rlvr.evaluation.sampled import Hardware, solo
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.evaluation.token_counts import equal_counts
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Member, RunningModels
from tandem_rlvr.sampling.loop import already_running
from tandem_rlvr.tasks.environments.environment import load_environment
from tests.environments.test_tools import TOOLS, call
from tests.support.commands import write_lines
from tests.support.games import Player, answering, playing

CALL = call("add", a=20, b=22)
FIRST, LAST = f"We need a sum.\nIt is of 20 and 22.\n{CALL}", "The tool has spoken.\nSo \\boxed{42}"


def rest_of_turn(number, chat):
    """Go on with the script from wherever the turn stands. After a cue, give the tool's result if there is one."""
    begun = chat.rpartition("</think>\n\n")[2]
    if begun.endswith(ANSWER_CUE):
        return "42}" if "<tool_response>" in chat else "0}"
    return (FIRST, LAST)[number][len(begun) :]


class Agent(Player):
    async def score(self, prompt_ids, token_ids, seed):
        self.prompts.append(prompt_ids)
        return [math.log(0.5)] * len(token_ids)


@pytest.fixture
def texts(qwen_like, tmp_path):
    problems = write_lines(
        tmp_path / "sums.jsonl", [{"problem": f"20 + 22, case {n}?", "answer": 42} for n in range(2)]
    )
    selection = Selection(str(problems), samples=2, max_tokens=600, environment=load_environment(TOOLS))
    agent = Agent(qwen_like, rest_of_turn)
    running = RunningModels(dict.fromkeys(("senior", "junior"), Member(qwen_like, agent)), Reward())
    asyncio.run(solo(Target(qwen_like), selection, tmp_path / "solo.json", Hardware(), running))
    return SoloTexts(tmp_path / "solo.json", qwen_like), agent, already_running(running)


def test_takeover_by_the_same_agent_is_whole_at_every_cut_and_none_lies_in_a_call(texts, qwen_like, tmp_path):
    written, _, start = texts
    pairing, out = Pairing(qwen_like, qwen_like, Schedule(), "relay"), tmp_path / "takeover.json"
    asyncio.run(takeover(written.in_environment(load_environment(TOOLS)), pairing, Reward(), 1, out, Hardware(), start))
    result = read_json(out)
    assert [each["pass@1"] for each in result["metrics"]["by_fraction"]] == [1] * 10
    endings = {cut["text"][: cut["prefix_characters"]][-6:] for cut in result["gens"][0]["cuts"]}
    assert endings == {"", " sum.\n", "d 22.\n", "ink>\n\n", "oken.\n"}


def test_reliance_finds_that_the_answer_rests_on_the_tool(texts, tmp_path):
    written, _, start = texts
    written.in_environment(load_environment(TOOLS))
    asyncio.run(reliance(written, ANSWER_CUE, 1, out := tmp_path / "reliance.json", Hardware(), start))
    probes = [each for each in read_json(out)["gens"][0]["probes"] if each["kind"] == "early_answer"]
    assert (probes[0]["answer"], probes[-1]["answer"]) == ("0", "42")


def test_no_error_is_planted_in_an_observation_and_drift_counts_none_of_its_tokens(texts, qwen_like, tmp_path):
    written, _, start = texts
    asyncio.run(monitor(written, Monitor(qwen_like), 2, out := tmp_path / "monitor.json", Hardware(), start))
    planted = [each for gen in read_json(out)["gens"] for each in gen["judged"] if "span" in each]
    assert len(planted) == 4 and {each["original"] for each in planted} == {"22"}
    assert (
        qwen_like.tokenizer.convert_tokens_to_ids("<tool_response>")
        not in equal_counts({"base": written.file}).token_ids
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [(None, "Name it in RL_ENV"), (f"{CHECKOUT}/tests/support/games.py:add", "another environment")],
)
def test_nothing_goes_on_from_the_texts_outside_their_environment(texts, reference, message):
    with pytest.raises(TandemError, match=message):
        texts[0].in_environment(load_environment(reference))


def test_a_junior_that_is_sent_text_gets_the_chat_so_far_and_its_turn_is_closed_for_it(smol):
    class Junior:
        def __init__(self):
            self.cache_tokens, self.chats = 10_000, []

        async def carry_on(self, messages, text, sampling, seed):
            self.chats.append([message["content"] for message in messages])
            return Reply("ab"[len(self.chats) - 1], True)

    junior, never_the_senior = Junior(), Schedule("turn", senior_probability=0)
    relay = TextRelay(Replicas([junior]), junior, never_the_senior, Vocabulary(smol.tokenizer), smol.text)
    relay.model = smol
    (response,) = asyncio.run(playing(answering(lambda text: ("seen", 1, text == "b"))[0], relay))
    assert junior.chats == [["Go."], ["Go.", "a", "seen"]]
    assert smol.tokenizer.decode(response.token_ids).startswith("a<|im_end|>\n<|im_start|>user\nseen<|im_end|>")
    assert response.authors[:2] == ["junior", "environment"]
