"""Whatever is added to a right answer, or changed in it, makes it wrong."""

import random
import re

import pytest

from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade, understands

OTHER = "8191"  # in no gold that is used
HEDGES = [
    r"<gold>, <other>", r"<other> \text{ or } <gold>", r"<gold> \quad <other>", r"<other> \qquad <gold>",
    r"<other> = <gold>", r"<gold> = <other>", r"x=<other> \quad x=<gold>", r"x=<other> \lor x=<gold>",
    r"<gold> \approx <other>", r"<gold> \text{ (or <other>)}", r"<gold> \\ <other>", r"<gold>; <other>",
    r"<gold> \text{ maybe } <other>", r"\text{not } <gold>", r"<gold> \text{ or more}", r"<gold> \text{ fifths}",
    r"<gold> \pm <other>", r"<other> \boxed{<gold>}", r"<gold> \to <other>", r"<gold> \text{ is wrong}",
    r"x=<other> \Rightarrow x=<gold>", "<gold> \u6216 <other>",
]  # fmt: skip


@pytest.fixture(scope="module")
def golds(real_data):
    names = ("math500", "olympiadbench", "minerva_math", "deepscaler_sample_2000")
    found = {problem.answer for name in names for problem in read_problems(str(real_data / f"{name}.jsonl"))}
    return sorted(gold for gold in found if OTHER not in gold and final_answer(rf"\boxed{{{gold}}}") == gold)


def accepted(pairs):
    return [(answer, gold) for answer, gold in pairs if grade(rf"\boxed{{{answer}}}", gold).correct]


def test_no_hedge_on_a_real_gold_is_paid(golds):
    draws = random.Random(0)
    pairs = [(hedge, gold) for hedge in HEDGES for gold in draws.sample(golds, 40)]
    assert accepted((hedge.replace("<other>", OTHER).replace("<gold>", gold), gold) for hedge, gold in pairs) == []


def test_no_real_gold_with_one_number_changed_is_paid(golds):
    draws, pairs = random.Random(0), []
    for gold in draws.sample(golds, 600):
        # Without the powers of units, which count only if both sides give one, and the indices of names.
        numbers = [n for n in re.finditer(r"\d+", gold) if not re.search(r"\}\^\{?$|_\{?$", gold[: n.start()])]
        if numbers:
            number = draws.choice(numbers)
            changed = str(int(number[0]) + 1).zfill(len(number[0]))
            pairs.append((gold[: number.start()] + changed + gold[number.end() :], gold))
    assert len(pairs) > 500
    assert accepted(pairs) == []


def test_a_gold_that_cannot_be_parsed_is_known_for_one():
    parsed = ["7", r"\frac{\sqrt3}{2}", "x=1, y=2", r"(0,1]\cup\{3\}", r"\text{(B)}", "odd", r"5\text{ cm}", "9" * 5000]
    unparsed = [r"\frac{1}{", "t(0,4]", r"4 \foo", "1, 2+", r"1 + \ldots + n", "1+" * 600]
    assert [gold for gold in parsed + unparsed if not understands(gold)] == unparsed


def test_an_integer_of_any_length_is_compared():
    gold = "7" * 5000
    verdicts = [grade(rf"\boxed{{{answer}}}", gold) for answer in (gold, "0" + gold, gold[:-1] + "8", "7")]
    assert [(verdict.correct, verdict.status) for verdict in verdicts] == [(True, "graded")] * 2 + [
        (False, "graded")
    ] * 2
