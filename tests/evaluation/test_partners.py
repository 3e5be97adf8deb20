"""Juniors that read and write text, apart from any engine."""

import asyncio
import io
from types import SimpleNamespace

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import ChatTurn, Schedule
from tandem_rlvr.core.writing.text_relay import Reply, TextRelay
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.pairing import find_juniors
from tandem_rlvr.evaluation.partners.person import Person
from tests.support.endpoint import mock_endpoint
from tests.support.tokens import PIECES, VOCABULARY, Pieces, Scripted, ids

CHAT = [{"role": "user", "content": "1 + 1?\x1b[2J"}]
KEY = "sk-very-secret"


def ask(mock, *script, text="So\n\n"):
    endpoint = Endpoint(mock.name, 2)

    async def asking():
        await endpoint.check()
        mock.script[:], mock.requests[:] = script, []
        async with endpoint:
            return await endpoint.carry_on(CHAT, text, Sampling(0.7, max_tokens=9), seed=2**62 + 5)

    return asyncio.run(asking())


@pytest.mark.parametrize("continues", ["when asked", "always"])
def test_an_endpoint_continues_the_text_through_rate_limits_errors_and_empty_replies(continues, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with mock_endpoint(continues) as mock:
        assert ask(mock, 429, 429, 500, (None, "stop"), (None, None), ("it is", "length")) == Reply("it is", False)
        assert len(mock.requests) == 6 and KEY not in mock.requests[-1]["key"]
        assert mock.requests[-1]["messages"] == [*CHAT, {"role": "assistant", "content": "So\n\n"}]
        assert ask(mock, ("", "stop")) == Reply("", True)  # it sampled its end of text


def test_a_template_that_trims_does_not_end_the_juniors_turn_before_it_begins():
    with mock_endpoint(trims=True) as mock:
        assert ask(mock, ("\n\nNext", "stop")) == Reply("Next", True)


@pytest.mark.parametrize(
    ("kind", "script", "cause"),
    [
        ({"continues": "never"}, [], "cannot continue a half-written answer"),
        ({"usage": False}, [], "reports no usage"),
        ({}, [429] * 9, "Lower --requests-at-once"),
        ({}, [400], "what an endpoint must accept"),
        ({}, [500] * 9, "500"),
        ({}, [401], r"Bearer \[key\].*Set JUNIOR_API_KEY"),
        ({}, [(None, "stop")] * 3, "3 empty replies"),
        ({}, [("so", "content_filter")], "content_filter"),
    ],
)
def test_an_endpoints_fault_is_named_and_never_scored(kind, script, cause, monkeypatch):
    monkeypatch.setenv("JUNIOR_API_KEY", KEY)
    with mock_endpoint(**kind) as mock, pytest.raises(TandemError, match=cause) as raised:
        ask(mock, *script)
    assert KEY not in str(raised.value) and mock.requests[0]["key"] == f"Bearer {KEY}"


@pytest.mark.parametrize("name", ["m@http://me:{}@127.0.0.1/v1", "m@http://127.0.0.1/v1?key={}", "http://{}@127.0.0.1"])
def test_a_key_in_a_url_is_refused_without_being_shown(name):
    with pytest.raises(TandemError) as raised:
        find_juniors(name.format(KEY), 1)
    assert KEY not in str(raised.value)


def relay(junior, script, max_tokens=20):
    vocabulary = SimpleNamespace(text=VOCABULARY.text, ids=lambda text: ids(*text))
    writer = TextRelay(Replicas([Scripted(ids(*script))]), junior, Schedule(), vocabulary, Pieces().decode)
    rollout = asyncio.run(writer.write([1], Sampling(1, max_tokens=max_tokens), 0, ChatTurn(messages=CHAT)))
    return Pieces().decode(rollout.token_ids), "".join(map(str, rollout.senior_mask)), rollout.finish_reason


def replying(*replies):
    waiting = list(replies)

    async def carry_on(messages, text, sampling, seed):
        return waiting.pop(0)

    return SimpleNamespace(carry_on=carry_on)


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([Reply("b\ufffd", False), Reply("b\n\nbbb", True)], ("a\n\nbb\n\na<end>", "11000011", "stop")),
        ([Reply("bb", True)], ("a\n\nbb", "1100", "stop")),
        ([Reply("b" * 19, True)], ("a\n\n" + "b" * 18, "11" + "0" * 18, "length")),
        ([Reply("", False)], ("a\n\n", "11", "length")),
    ],
)
def test_text_is_cut_at_the_turns_end_and_counted_against_the_budget(replies, expected):
    assert relay(replying(*replies), ["a", "\n\n", *"aaaaa", PIECES[0]]) == expected


def test_a_person_sees_the_text_and_writes_paragraphs(monkeypatch, capsys):
    script = ["a", "\n\n", *"aaaaa", "b", ".\n\n"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\nb\nb\n\nab\n/end\n"))
    assert relay(Person("person"), script) == ("a\n\nb\nb\n\nb.\n\nab", "11000001100", "stop")
    shown = capsys.readouterr().out
    assert shown.count("1 + 1?") == 1 and "b.\n\n> " in shown and "\x1b" not in shown
    with pytest.raises(TandemError, match="same command resumes"):
        relay(Person("person"), script)


def test_text_that_a_tokenizer_cannot_spell_is_not_dropped(tiny):
    with pytest.raises(TandemError, match="cannot spell"):
        Vocabulary(tiny[0].tokenizer).ids("a Q")
