import asyncio
import importlib.util
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import MAX_ANSWER_CHARACTERS, Grader, Verdict, grade
from tests.support.commands import CASES, read_lines, run, write_lines
from tests.tasks.math import accounting_cases, cases, rule_cases

SYMBOLIC = (r"\boxed{\sqrt{8}}", r"2\sqrt{2}")
VERDICT_FILES = ("grading_cases", "grading_cases_2", "math_generations")


def boxed(answer):
    return f"So the answer is $\\boxed{{{answer}}}$."


@pytest.mark.parametrize("module", [cases, accounting_cases, rule_cases], ids=["notation", "accounting", "rules"])
@pytest.mark.parametrize("expected", [True, False], ids=["right", "wrong"])
def test_each_kind_of_answer(module, expected):
    kinds = module.RIGHT if expected else module.WRONG
    verdicts = {(kind, *case): grade(boxed(case[0]), case[1]) for kind, pairs in kinds.items() for case in pairs}
    assert {case: verdict for case, verdict in verdicts.items() if verdict != Verdict(expected)} == {}


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{1} or rather \fbox{2}", "2"),
        (r"\boxed {\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed{\left\{ 1 \right.} done", r"\left\{ 1 \right."),
        (r"it is $\boxed 9$", "9"),
        (r"\boxed{1}, no: \boxed{2", None),
        (r"\boxed{1}, no: \boxed{}", None),
        ("it is 4", None),
        (r"\boxed{1 or \boxed{2}}", r"1 or \boxed{2}"),
        (r"\boxed{1, no: \boxed{2}", "2"),
        (r"<think>perhaps \boxed{1}", None),
        (r"<think>a</think> \boxed{2} <think>or \boxed{1} <think>", None),
        (r"<think>perhaps \boxed{1}</think> \boxed{2}", "2"),
    ],
)
def test_the_last_box_counts(response, answer):
    assert final_answer(response) == answer
    assert grade(response, "1").status == ("no_answer" if answer is None else "graded")


@given(st.fractions(max_denominator=10**6), st.fractions(max_denominator=10**6), st.integers(1, 9))
def test_fractions_are_equal_just_when_their_values_are(one, other, factor):
    written = rf"\dfrac{{{one.numerator * factor}}}{{{one.denominator * factor}}}"
    assert grade(boxed(written), str(one)).correct
    assert grade(boxed(written), str(other)).correct == (one == other)


@pytest.mark.stack
def test_endless_answers_are_counted_as_timeouts_from_threads_and_event_loops():
    with ThreadPoolExecutor(2) as threads:
        in_thread = threads.submit(grade, boxed("9^{9^{9^{9}}}"), "1")

        async def in_loop():
            return grade(boxed("(10^{11})!"), "1")

        assert [asyncio.run(in_loop()), in_thread.result()] == [Verdict(False, "timeout")] * 2
    assert grade(*SYMBOLIC).correct


@pytest.mark.stack
def test_a_worker_cannot_fill_the_memory_or_touch_the_machine(tmp_path):
    program = f"""
import sys
from tandem_rlvr.tasks.math.grading import compare, worker
actions = {{"memory": lambda: bytearray(3 << 30), "file": lambda: open({str(tmp_path / "made")!r}, "w")}}
compare.equivalent = lambda answer, gold: actions.get(answer, bool)()
sys.stdin = ['[1, "memory", ""]', '[1, "file", ""]']
worker.main()
"""
    replies = [json.loads(line) for line in run(sys.executable, "-c", program).stdout.splitlines()]
    assert [reply["error"].split(":")[0] for reply in replies[1:]] == ["MemoryError", "PermissionError"]
    assert not (tmp_path / "made").exists()


def test_code_in_an_answer_is_only_text(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    assert not grade(boxed(code), "1").correct
    assert not grade(boxed("1"), code).correct
    assert not (tmp_path / "ran").exists()


def test_a_worker_that_dies_is_replaced():
    grader = Grader(workers=1)
    assert grader.grade(*SYMBOLIC).correct
    process = grader._workers[0]._process
    process.kill()
    process.wait()
    assert grader.grade(*SYMBOLIC) == Verdict(True)
    grader.close()


def test_an_enormous_answer_is_an_error_and_not_merely_wrong():
    assert grade(boxed("1+" * 5000 + "1"), "2").status == "error"


def test_a_missing_math_verify_is_an_error(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(TandemError, match="math-verify is not installed"):
        Grader(workers=1)


def test_the_command_prints_each_row_in_order(tmp_path, capsys):
    rows = [{"id": 1, "response": SYMBOLIC[0], "gold": SYMBOLIC[1]}, {"response": "no", "gold": 2.0, "correct": True}]
    main(["grade", str(write_lines(tmp_path / "rows.jsonl", rows))])
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert printed == [
        rows[0] | {"correct": True, "status": "graded"},
        rows[1] | {"correct": False, "status": "no_answer"},
    ]
    with pytest.raises(SystemExit, match="line 2: needs a response"):
        main(["grade", str(write_lines(tmp_path / "bad.jsonl", [rows[0], {"gold": "1"}]))])


@pytest.mark.stack
@pytest.mark.parametrize("name", VERDICT_FILES)
def test_published_verdicts(request, name):
    folder = request.getfixturevalue("real_data") if name == "math_generations" else CASES
    rows = read_lines(folder / f"{name}.jsonl")
    with ThreadPoolExecutor(2) as threads:
        verdicts = threads.map(lambda row: grade(row["response"], row["gold"]).correct, rows)
    assert [row for row, correct in zip(rows, verdicts, strict=True) if correct != row["correct"]] == []


def test_real_golds_match_themselves_and_not_their_neighbours(real_data):
    files = [path for path in real_data.glob("*.jsonl") if "response" not in read_lines(path)[0]]
    golds = {problem.answer for path in files for problem in read_problems(str(path))}
    well_formed = {gold for gold in golds if final_answer(boxed(gold)) == gold}
    assert len(golds) - len(well_formed) == 1  # one has an unclosed brace
    (too_long,) = (gold for gold in golds if len(gold) > MAX_ANSWER_CHARACTERS)  # to be parsed, so compared as text
    assert grade(boxed(too_long), too_long).correct
    assert [gold for gold in well_formed - {too_long} if not grade(boxed(gold), f"${gold}$").correct] == []
    integers = [gold for gold in golds if re.fullmatch(r"-?\d+", gold)]
    assert [gold for gold in integers for step in (-1, 1) if grade(boxed(int(gold) + step), gold).correct] == []


def test_minervas_e_notation_matches_its_written_form(real_data):
    golds = [problem.answer for problem in read_problems(str(real_data / "minerva_math.jsonl"))]
    numbers = [match for gold in golds if (match := re.fullmatch(r"(-?[\d.]+)e([-+]?\d+)", gold))]
    assert len(numbers) == 58
    for gold, digits, power in ((match[0], *match.groups()) for match in numbers):
        assert grade(boxed(rf"{digits} \times 10^{{{power}}}"), gold).correct
        assert not grade(boxed(rf"{float(Fraction(digits) + 1)} \times 10^{{{power}}}"), gold).correct
