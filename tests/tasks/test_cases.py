"""The model-labelled cases in tests/fixtures/cases, each of a kind that a grader or a reader once got wrong."""

import json

import pytest

import tandem_rlvr as tr
from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.recipes.stv.dialogue import Feedback
from tests.support.commands import CASES, read_lines, write_lines

SHAPES = CASES / "shapes"


def expected(name):
    return json.loads((SHAPES / f"expected{name}.json").read_text())


@pytest.mark.parametrize("name", ["answers", "programs", "instructions"])
def test_each_response_gets_its_label(name, tmp_path, capsys):
    unlabelled = [{key: row[key] for key in row if key != "correct"} for row in read_lines(CASES / f"{name}.jsonl")]
    main(["grade", str(write_lines(tmp_path / "cases.jsonl", unlabelled))])
    graded = map(json.loads, capsys.readouterr().out.splitlines())
    pairs = zip(read_lines(CASES / f"{name}.jsonl"), graded, strict=True)
    assert [
        got for row, got in pairs if got["correct"] != row["correct"] or got["status"] in ("timeout", "error")
    ] == []


def test_each_verification_is_read():
    rows = read_lines(CASES / "verdicts.jsonl")
    assert [row for row in rows if Feedback().read(row["verification"]).accepts != row["accepts"]] == []


def test_unequal_answers_do_not_pool():
    rows = read_lines(CASES / "votes.jsonl")
    assert [max(tr.Vote.of_texts(row["responses"]).counts.values()) for row in rows] == [r["most_votes"] for r in rows]


def test_a_comma_in_a_file_with_semicolons_is_not_read_as_a_list():
    with pytest.raises(TandemError, match="decimal comma") as refusal:
        tr.read_problems(CASES / "decimal_commas.csv")
    assert all(f"line {line}" in str(refusal.value) for line in (2, 3, 4, 5))


@pytest.mark.parametrize("name", expected(""))
def test_each_shape_of_maths(name):
    problems = tr.read_problems(SHAPES / name)
    assert [(problem.task, problem.answer) for problem in problems] == [("math", gold) for gold in expected("")[name]]
    for problem, pieces in zip(problems, expected("_prompts")[name], strict=True):
        assert all(piece in problem.messages[-1]["content"] for piece in pieces)


@pytest.mark.parametrize("name", expected("_tasks"))
def test_each_shape_of_another_task(name):
    wanted = expected("_tasks")[name]
    for problem, row in zip(tr.read_problems(SHAPES / name), wanted["rows"], strict=True):
        assert problem.task == wanted["task"] and all(each in problem.messages[-1]["content"] for each in row["pieces"])
        assert [tr.grade(row[key], problem).correct for key in ("right", "wrong")] == [True, False]


@pytest.mark.parametrize(("name", "cause"), [("needs_an_image", "needing an image"), ("already_templated", "template")])
def test_a_shape_that_cannot_be_used_is_refused_with_its_cause(name, cause):
    with pytest.raises(TandemError, match=cause):
        tr.read_problems(SHAPES / f"{name}.jsonl")
