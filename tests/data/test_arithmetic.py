"""The built-in task. test_resume.py and test_editions.py cover what was stored under its first name."""

import re

import pytest
import sympy

from tandem_rlvr.core.problem import content_hash
from tandem_rlvr.data.sets import arithmetic

RELEASED = {
    "arithmetic_1": {"heldout": "f8ca39207f272c43", "validation": "5d83e959dd441d9d", "train": "a32daabaf6c0500e"},
    "arithmetic": {"heldout": "e0b4cd2883bf1b8f", "validation": "cbb2ed075f6029a6", "train": "c5ca5af56efcbe83"},
}


def numbers(question):
    return tuple(sorted(map(int, re.findall(r"\d+", question))))


@pytest.mark.parametrize("name", arithmetic.SETS)
def test_a_set_never_changes(name):
    hashes = {split: content_hash(arithmetic.problems(split, name))[:16] for split in arithmetic.SPLITS}
    assert hashes == RELEASED[name]


@pytest.mark.parametrize("name", arithmetic.SETS)
def test_answers_and_examples_are_right_and_no_two_questions_share_their_numbers(name):
    problems = [problem for split in arithmetic.SPLITS for problem in arithmetic.problems(split, name)]
    assert all(sympy.sympify(p.question[len("What is ") : -1]) == int(p.answer) for p in problems)
    examples = [message["content"] for message in problems[0].messages[:-1]]
    steps = re.findall(r"(\d+ [+*] \d+) = (\d+)", " ".join(examples))
    assert len(steps) == 4 and all(sympy.sympify(step) == int(value) for step, value in steps)
    questions = examples[::2] + [problem.question for problem in problems]
    assert len(set(map(numbers, questions))) == len(questions)
