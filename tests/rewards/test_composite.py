"""Instructions, and the composite reward."""

import asyncio
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tandem_rlvr as tr
from tandem_rlvr.rewards import composite
from tandem_rlvr.rewards.composite import Weights
from tandem_rlvr.rewards.reward import COMPOSITE, Reward
from tandem_rlvr.sampling.episodes import Episode
from tandem_rlvr.tasks.constraints import task as constraints
from tandem_rlvr.tasks.constraints.checks import CHECKS
from tests.support.commands import write_lines

ENGLISH, GERMAN = "the weather is very nice here today", "das wetter ist heute hier wirklich sehr gut"
# For each kind: its arguments, a text that follows it, and one that does not.
KINDS = {
    "existence": ({"keywords": ["C++", "b"]}, "c++ B", "c b"),
    "frequency": ({"keyword": "a.", "frequency": 2, "relation": "less than"}, "a. ab", "a. A."),
    "forbidden_words": ({"forbidden_words": ["can"]}, "scan", "Can."),
    "letter_frequency": (
        {"letter": "#", "let_frequency": 2, "let_relation": "at least"},
        "#a #b",
        "#abcdefgh" + "xy" * 9,
    ),
    "response_language": ({"language": "de"}, GERMAN, "123"),
    "number_sentences": ({"num_sentences": 3, "relation": "less than"}, "Dr. Li paid 1.5. Why?", "Go. Now! Or not"),
    "number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb", "a *** *** b"),
    "number_words": ({"num_words": 3, "relation": "at least"}, "it's so", "so - so"),
    "nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "so\n\nb",
    ),
    "number_placeholders": ({"num_placeholders": 2}, "[a] [b]", "[a] [b"),
    "postscript": ({"postscript_marker": "P.S."}, "a\np. s. b", "pass"),
    "number_bullet_lists": ({"num_bullets": 2}, "* a\n - b\n**c**", "* a\n* b\n* c"),
    "constrained_response": ({}, "My answer is no.", "No."),
    "number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "*a* * *"),
    "multiple_sections": ({"section_spliter": "Day", "num_sections": 2}, "Day 1 Day2", "Day 1 Day two"),
    "json_format": ({}, '```json\n{"a": 1}\n```', "{a: 1}"),
    "title": ({}, "<<A>>", "<< >>"),
    "two_responses": ({}, "a ****** b", "a ****** a"),
    "repeat_prompt": ({"prompt_to_repeat": "Say hi."}, "say hi. Hi", "Hi. Say hi."),
    "end_checker": ({"end_phrase": "Bye."}, '"So, bye."', "Bye. So"),
    "quotation": ({}, '"a"', '"'),
    "capital_word_frequency": ({"capital_frequency": 2, "capital_relation": "at least"}, "AB c D", "A-B c"),
    "english_capital": ({}, ENGLISH.upper(), GERMAN.upper()),
    "english_lowercase": ({}, ENGLISH, ENGLISH.capitalize()),
    "no_comma": ({}, "<think>a, b</think>c", "a, b"),
}
SCHEMA = {
    "type": "object",
    "required": ["a"],
    "properties": {"a": {"$ref": "#/$defs/n"}},
    "$defs": {"n": {"type": "number"}},
}
NO_COMMA = {"instruction_id_list": ["punctuation:no_comma", "startend:quotation"], "kwargs": [{}, {"letter": None}]}


@pytest.mark.parametrize("name", CHECKS)
def test_each_kind_of_instruction(name):
    arguments, follows, fails = KINDS[name.partition(":")[2]]
    listed = constraints.instructions([f"en:{name}"], [arguments])
    texts = (follows, fails, " ", "<think>" + follows.replace("</think>", ""))
    assert len(CHECKS) == 25 and [constraints.followed(listed, text)[0] for text in texts] == [
        True,
        False,
        False,
        False,
    ]


def test_a_language_is_always_detected_alike():
    listed = constraints.instructions(["language:response_language"], [{"language": "en"}])
    assert len({constraints.followed(listed, "Hello ciao")[0] for _ in range(50)}) == 1


@pytest.fixture
def problem(tmp_path):
    return lambda **row: tr.read_problems(write_lines(tmp_path / "set.jsonl", [{"problem": "What is 6 x 7?"} | row]))[0]


@pytest.mark.parametrize(
    ("names", "arguments", "cause"),
    [
        (["keywords:exist"], [{}], "none of IFEval's 25"),
        (["keywords:existence"], [{}], "takes keywords, and has none"),
        (["punctuation:no_comma"], [], "one entry for each"),
        (["length_constraints:number_words"], [{"num_words": 3, "relation": "over"}], "'less than' or 'at least'"),
        (["language:response_language"], [{"language": "German"}], "cannot be detected"),
    ],
)
def test_a_faulty_instruction_is_named(problem, names, arguments, cause):
    with pytest.raises(tr.TandemError, match=cause):
        problem(instruction_id_list=names, kwargs=arguments)


def graded(problem, text, prompt_end=""):
    response = tr.Response(
        [], 0, [], [], problem=problem, text=text, tokenizer=SimpleNamespace(text=lambda ids: prompt_end)
    )
    response.grade = asyncio.run(Reward(COMPOSITE, weights=Weights())(response))
    return response


@pytest.mark.parametrize(
    ("row", "text", "reward"),
    [
        ({}, r"\boxed{42}", 1),
        ({}, r"<think>hm</think> \boxed{42}", 1.2),
        ({}, r"<think>hm</think> \boxed{41}", 0.2),
        ({}, r"<think> </think> \boxed{42}", 1),
        ({}, r"<think>a</think><think>b</think> \boxed{42}", 1),
        ({}, r"So <think>a</think> \boxed{42}", 1),
        ({"problem": "6 x 7? It is 42."}, r"It is \boxed{42}", 0.5),
        ({"problem": "6 x 7? It is 42."}, r"Six sevens are five sevens and one more, so we get \boxed{42}", 1),
        ({"problem": "6 x 7? Not 142, -42, 42.5 or 1,42."}, r"\boxed{42}", 1),
        ({"schema": SCHEMA}, '```json\n{"a": 1}\n```', 0.2),
        ({"schema": SCHEMA}, '{"a": NaN}', 0),
        ({"schema": SCHEMA}, '{"a": "1"}', 0),
        (NO_COMMA, r"\boxed{42}", 1.1),
        (NO_COMMA | {"schema": SCHEMA}, '{"a": 1}', 0.15),
        (NO_COMMA | {"answer": None}, "Fine", 0.1),
        (NO_COMMA | {"answer": None}, '"Fine"', 1.2),
    ],
)
def test_the_reward(problem, row, text, reward):
    grade = graded(problem(**{"answer": 42} | row), text).grade
    assert (grade.reward, grade.correct) == (pytest.approx(reward), reward >= 0.5)


def test_the_template_may_have_opened_the_thinking(problem):
    rewards = [graded(problem(answer=42), r"hm</think>\boxed{42}", end).grade.reward for end in ("<think>\n", "")]
    assert rewards == [1.2, 1]


@given(st.tuples(*[st.floats(-0.1, 0.6)] * 4))
def test_any_weights_that_are_accepted_keep_right_above_wrong(sizes):
    think, schema, leak, shaping = sizes
    try:
        weights = Weights.parse(f"think={think},schema={schema},leak={-leak},constraints={shaping}")
    except tr.TandemError:
        assert min(sizes) < 0 or think + max(schema, shaping) + leak > 0.999
        return
    names = ("think", "schema", "leak", "constraints")
    parts = [
        {n: v for n, v in zip(names, values, strict=True) if v is not None}
        for values in product((None, 0, 1), repeat=4)
    ]
    assert min(weights.total(True, each) for each in parts) > max(weights.total(False, each) for each in parts)


@pytest.mark.parametrize("text", ["think", "thinking=0.1", "think=nan", "think=0,think=0", "leak=0.5", "think=0.3"])
def test_bad_weights_are_refused(text):
    with pytest.raises(tr.TandemError, match="REWARD_WEIGHTS"):
        Weights.parse(text)


@pytest.mark.parametrize(
    ("schema", "cause"), [({"$ref": "other.json"}, "None is fetched"), ({"type": "thing"}, "not valid")]
)
def test_a_bad_schema_is_refused_before_training(problem, schema, cause):
    with pytest.raises(tr.TandemError, match=f"line 1: .*{cause}"):
        composite.prepared([problem(answer=42, schema=schema)], ask_to_think=False)


def test_dynamic_sampling_goes_by_correctness_alone(problem):
    asked = problem(answer=42)
    wrong, shaped, right = (graded(asked, text) for text in ("1", "<think>a</think>1", r"\boxed{42}"))
    groups = {
        name: [tr.Row(each, each.grade.reward) for each in (wrong, other)]
        for name, other in (("a", shaped), ("b", right))
    }
    assert list(Episode([], [], groups).with_mixed_groups_only().groups) == ["b"]
