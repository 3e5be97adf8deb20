"""Where a response can be cut, and the mistakes that are planted in it."""

from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem_rlvr import grade, step_ends
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.sampling.steps import Steps
from tests.support.episodes import PROBLEM
from tests.support.from_solo import written


def steps_of(model, text, problem=PROBLEM):
    response = written(model, text, problem)
    prefixes = ["", *(model.text(response.token_ids[:end]) for end in step_ends(response))]
    return [later.removeprefix(earlier) for earlier, later in pairwise(prefixes)]


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        (["Half is 0.5.", " Twice is 1.\n\n"], "So \\boxed{1}.\nDone."),
        (["1. Add them.\n", "2. Get 1.\n"], "3. \\boxed{1}"),
        (["**Step 1:**\nAdd.\n", "$$\nx = 1\n"], "$$\n\\boxed{1}"),
        (["It is small.\n"], "I get \\boxed{1}.\nChecking.\nYes, \\boxed{1}"),
        (["First \\boxed{3}.\n", "Less 2.\n"], "\\boxed{1}"),
        (["<think>\nHm, 2.\n"], "Or \\boxed{1}.\n</think>\nIt is \\boxed{1}"),
        (["\u4e00\u52a0\u96f6\u3002"], "\u6240\u4ee5\\boxed{1}"),
        ([], "It is \\boxed{1}. That is because of this. And that."),
    ],
)
def test_a_step_is_a_line_or_a_sentence_before_the_answer(bytewise, steps, rest):
    assert steps_of(bytewise, "".join(steps) + rest) == steps


def test_other_tasks_are_cut_before_their_program_or_their_last_step(bytewise):
    assert steps_of(bytewise, "Join them.\nSELECT 1\n", replace(PROBLEM, task="sql")) == ["Join them.\n"]
    instructed = replace(PROBLEM, task="constraints")
    assert steps_of(bytewise, "One.\nTwo.", instructed) == []
    assert steps_of(bytewise, "<think>Plan.\n</think>One.\nTwo.", instructed) == ["<think>Plan.\n"]
    code = replace(PROBLEM, task="code", answer='{"asserts": ["assert f() == 1"]}')
    assert "return" not in "".join(steps_of(bytewise, "Easy.\n```python\ndef f():\n    return 1\n```\nDone.", code))


@given(st.lists(st.sampled_from(["a. ", "2 ", "\n", "\n\n", "\\boxed{1}", "\\boxed{ 1 }", "\\boxed{2}", "\u00e9"])))
def test_no_cut_keeps_the_final_answer(bytewise, parts):
    response = written(bytewise, "".join(parts) + "\nSo \\boxed{1}")
    assert not any(grade(bytewise.text(response.token_ids[:end]), 1).correct for end in step_ends(response))


@pytest.mark.parametrize(
    ("step", "number"),
    [
        ("2 + 3 = 5.", "5"),
        ("It costs $1,200.50 now.", "1,200"),
        ("\u00e9 7 of x_{1} and y2.", "7"),
        ("4. Go on.", None),
    ],
)
def test_a_mistake_changes_one_digit_of_a_steps_last_number(bytewise, step, number):
    response = written(bytewise, f"Begin.\n{step}\nSo \\boxed{{1}}")
    steps = Steps(response)
    assert steps.with_numbers() == steps.ends[1:] * bool(number)
    for end in steps.with_numbers():
        mistakes = [steps.with_mistake(end, Vocabulary(bytewise.tokenizer), seed) for seed in (0, 0, 1, 2, 3)]
        assert mistakes[0] == mistakes[1] and len({each.text for each in mistakes}) > 1
        for each in mistakes:
            changed = [
                place for place, pair in enumerate(zip(each.text, response.text, strict=True)) if len({*pair}) > 1
            ]
            assert (each.original, changed) == (number, [each.span[1] - 1])
            assert bytewise.text(each.token_ids) == each.text.partition("So")[0]
