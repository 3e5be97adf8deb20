"""Each rule that rewrites an answer is needed: without it, some case gets the wrong verdict."""

import re

import pytest

from tandem_rlvr.tasks.math.grading import compare, normalize, parser, symbolic
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tests.support.commands import CASES, read_lines
from tests.tasks.math import accounting_cases, cases, rule_cases

LABELLED = [
    (*pair, expected)
    for module in (rule_cases, cases, accounting_cases)
    for expected, kinds in ((True, module.RIGHT), (False, module.WRONG))
    for pairs in kinds.values()
    for pair in pairs
]
LABELLED += [
    (answer, row["gold"], row["correct"])
    for row in read_lines(CASES / "answers.jsonl")
    if (answer := final_answer(row["response"]))
]


def verdict(answer, gold):
    for cached in (parser.parse, symbolic.real_value):
        cached.cache_clear()
    return compare.equivalent(normalize.normalize(answer), normalize.normalize(gold))


def test_each_rule_of_normalizing_decides_a_case(monkeypatch):
    rules, idle = normalize.REWRITES, []
    usual = [[normalize.normalize(text) for text in case[:2]] for case in LABELLED]
    for rule in rules:
        monkeypatch.setattr(normalize, "REWRITES", [each for each in rules if each is not rule])
        touched = (
            case
            for case, texts in zip(LABELLED, usual, strict=True)
            if list(map(normalize.normalize, case[:2])) != texts
        )
        if all(verdict(answer, gold) == expected for answer, gold, expected in touched):
            idle.append(rule[0].pattern)
    assert not idle, "\n".join(idle)


@pytest.mark.parametrize("rule", parser.REWRITES, ids=lambda rule: rule[0][:20])
def test_each_rule_of_parsing_decides_a_case(rule, monkeypatch):
    monkeypatch.setattr(parser, "REWRITES", [each for each in parser.REWRITES if each is not rule])
    touched = (case for case in LABELLED if any(re.search(rule[0], normalize.normalize(text)) for text in case[:2]))
    assert any(verdict(answer, gold) != expected for answer, gold, expected in touched)
    verdict("1", "1")  # which leaves nothing in the caches that was parsed without the rule
