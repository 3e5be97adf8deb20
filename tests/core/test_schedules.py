from itertools import combinations
from statistics import fmean
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.pass_at_k import pass_at_k, powers_of_two
from tandem_rlvr.core.writing.schedules import FIRST_WRITERS, SCHEDULES, Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.models import oracle
from tests.support.tokens import PIECES, VOCABULARY, Pieces, ids

first_writers = st.sampled_from([None, *FIRST_WRITERS])
schedules = st.builds(
    Schedule, st.sampled_from(SCHEDULES), st.floats(0, 1), st.integers(1, 5), st.integers(1, 4), first_writers
)
responses = st.lists(st.integers(1, len(PIECES) - 1), max_size=40)


@pytest.mark.parametrize(
    ("pieces", "authors"),
    [
        (["a", "\n\n", "b", "\n\n", "a"], [1, 1, 0, 0, 1]),
        (["a", ".\n\n", "b"], [1, 1, 0]),
        (["a", "\n\nSo", "b"], [1, 1, 0]),
        (["a", "\n", "\n", "b"], [1, 1, 1, 0]),
        ([":\n", "\n-", "b"], [1, 1, 0]),
        (["\n", "\u0120", "\n", "b"], [1, 1, 1, 1]),
        (["\n\n", "\n", "a", "\n", "\n", "a"], [1, 0, 0, 0, 0, 1]),  # the last turn's newline is not this turn's
    ],
)
def test_a_paragraph_ends_on_the_token_that_completes_the_break(pieces, authors):
    assert Baton(Schedule(), VOCABULARY, seed=0).follow(ids(*pieces)) == authors


@given(schedules, responses, st.integers(0, 2**62))
def test_every_schedule_agrees_with_the_oracle(schedule, tokens, seed):
    assert Baton(schedule, VOCABULARY, seed).follow(tokens) == oracle.authors(tokens, schedule, seed, Pieces())


@given(schedules, responses, st.integers(0, 2**62))
def test_an_engine_can_take_over_at_any_handoff(schedule, tokens, seed):
    whole = Baton(schedule, VOCABULARY, seed).follow(tokens)
    for at in (at for at in range(1, len(tokens)) if whole[at] != whole[at - 1]):
        baton = Baton(schedule, VOCABULARY, seed)
        baton.follow(tokens[:at])
        assert Baton.from_state(baton.to_state(), VOCABULARY).follow(tokens[at:]) == whole[at:]


@pytest.mark.parametrize("name", ["word", "bernoulli"])
@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_the_seniors_share_is_near_p(name, p):
    masks = [Baton(Schedule(name, p), VOCABULARY, seed).follow(ids("a", "\u0120the") * 50) for seed in range(100)]
    assert fmean(map(fmean, masks)) == pytest.approx(p, abs=0.025 if 0 < p < 1 else 0)


@pytest.mark.parametrize(
    "bad", [{"name": "line"}, {"first_writer": "both"}, {"senior_probability": 1.5}, {"chunk_size": 0}]
)
def test_a_bad_schedule_is_refused(bad):
    with pytest.raises(TandemError):
        Schedule(**bad)


@pytest.mark.parametrize(
    "turns",
    [
        ["So it is.", " Pi is 3.14!\n", "Why?", "\n\nAt 12. ", "then"],
        ["x = 1\n", "... \u4e00\u3002", "y"],
    ],
)
def test_a_sentence_ends_at_its_stop_and_never_inside_a_number(turns):
    characters = SimpleNamespace(text=chr)
    authors = Baton(Schedule("sentence"), characters, 0).follow(list(map(ord, "".join(turns))))
    assert authors == [1 - number % 2 for number, turn in enumerate(turns) for _ in turn]


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_first_writer_is_as_asked_and_the_default_stays(name):
    def senior_starts(first):
        return fmean(Baton(Schedule(name, first_writer=first), VOCABULARY, seed).with_senior for seed in range(2000))

    assert (senior_starts("senior"), senior_starts("junior")) == (1, 0)
    assert senior_starts("random") == pytest.approx(0.5, abs=0.04)
    assert senior_starts(None) == senior_starts("random" if name in ("word", "bernoulli") else "senior")
    assert Schedule(name).identity() == {"name": name, "senior_probability": 0.5, "max_gap_tokens": 32, "chunk_size": 1}


def own(folder, body):
    (folder / "own.py").write_text(f"def turns(turn):\n    return {body}\n")
    return Schedule(f"{folder}/own.py:turns")


def test_an_own_schedule_sees_its_turn_and_an_engine_can_take_it_over(tmp_path):
    schedule, tokens = own(tmp_path, "len(turn.token_ids) > turn.number and turn.text.endswith('a')"), ids("a") * 10
    assert Baton(schedule, VOCABULARY, 0).follow(tokens) == [1, 0, 0, 1, 1, 1, 0, 0, 0, 0]
    baton = Baton(schedule, VOCABULARY, 0)
    baton.follow(tokens[:3])
    assert Baton.from_state(baton.to_state(), VOCABULARY).follow(tokens[3:]) == [1, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("None", "returned None"), ("'senior'", "True or False"), ("turn.txt", r"txt.*own.py, line 2"), ("(", "not load")],
)
def test_a_faulty_own_schedule_is_refused_at_once(tmp_path, body, cause):
    with pytest.raises(TandemError, match=cause):
        own(tmp_path, body)


def test_a_later_fault_of_an_own_schedule_is_raised_by_the_writer_and_spares_the_engine(tmp_path):
    baton = Baton(own(tmp_path, "1 / (3 - turn.position) > 9"), VOCABULARY, 0)
    assert Baton.from_state(baton.to_state(), VOCABULARY).follow(ids("a") * 4) == [1, 1, 1, 0]
    with pytest.raises(TandemError, match="ZeroDivisionError"):
        baton.follow(ids("a") * 4)


def test_sentencepiece_tokens_keep_their_spaces():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = ["\u2581a", "\u2581", "\n", "b", "\u2581\n", "1"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=backend))
    assert vocabulary.word_starts == {0, 1, 4}
    assert vocabulary.ids("b a") == [3, 0]  # with no space put before it
    assert Baton(Schedule(), vocabulary, 0).follow([2, 4, 2, 3]) == [1, 1, 1, 0]


def test_pass_at_k_equals_enumeration():
    for samples in range(1, 10):
        for correct in range(samples + 1):
            outcomes = [True] * correct + [False] * (samples - correct)
            for k in range(1, samples + 1):
                assert pass_at_k(samples, correct, k) == pytest.approx(fmean(map(any, combinations(outcomes, k))))
    assert (powers_of_two(1), powers_of_two(7), powers_of_two(32)) == ([1], [1, 2, 4], [1, 2, 4, 8, 16, 32])
