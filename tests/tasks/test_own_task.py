"""TASK=FILE.py:NAME, with the example over SQLite. tests/recipes/test_real_roles.py trains on such a task."""

import json
from dataclasses import replace

import pandas as pd
import pytest

import tandem_rlvr as tr
from tandem_rlvr.cli import main
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_stored
from tests.support.commands import write_lines
from tests.training.conftest import start

__all__ = ["start"]
SQL, PROBLEMS = f"{CHECKOUT}/examples/sql_task.py:Sql", CHECKOUT / "examples/sql_problems.jsonl"


def own_task(folder, body="return text == str(problem.answer)", name="Mine"):
    (folder / "task.py").write_text(f"class {name}:\n    def verify(self, problem, text):\n        {body}\n")
    return f"{folder}/task.py:{name}"


def test_rows_without_a_gold_are_read_and_nothing_of_maths_shows(capsys):
    problems = tr.read_problems(PROBLEMS, task=SQL)
    first = problems[0]
    assert (first.task, first.answer, set(first.columns)) == ("Sql", None, {"sql", "schema"})
    assert first.messages[0]["content"] == f"{first.question}\n\nAnswer with one SQLite query in a ```sql block."
    assert all(tr.grade(f"```sql\n{each.columns['sql']}\n```", each).correct for each in problems)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("query", "detail"),
    [
        ("SELECT 3", ""),
        ("DROP TABLE pets", "not authorized"),
        ("ATTACH 'other.db' AS other", "not authorized"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n", "interrupted"),
        ("SELECT zeroblob(1000000000)", "too big"),
    ],
)
def test_the_example_pays_no_wrong_or_harmful_query(query, detail):
    found = tr.grade(f"```sql\n{query}\n```", tr.read_problems(PROBLEMS, task=SQL)[0])
    assert found.reward == 0 and detail in found.detail


GOLDS = [0, [], False, {"rows": [[1, "a"]]}, "1,5", "None", 1.5, None]


def test_a_gold_reaches_the_task_as_the_file_has_it_and_so_does_a_runs_copy(tmp_path):
    file = write_lines(
        tmp_path / "own.jsonl", [{"prompt": f"Case {n}", "answer": each} for n, each in enumerate(GOLDS)]
    )
    problems = tr.read_problems(file, task=own_task(tmp_path))
    assert json.dumps([each.answer for each in problems]) == json.dumps(GOLDS)
    write_parquet(tmp_path / "copy.parquet", problems)
    assert [replace(each, place="") for each in read_stored(tmp_path / "copy.parquet")] == [
        replace(each, place="") for each in problems
    ]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_other_formats_give_the_same_problems(tmp_path, suffix):
    frame, file = pd.read_json(PROBLEMS, lines=True), tmp_path / f"sql_problems.{suffix}"
    getattr(frame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(file, index=False)
    ours, theirs = ([replace(each, place="") for each in tr.read_problems(path, task=SQL)] for path in (file, PROBLEMS))
    assert ours == theirs


@pytest.mark.parametrize(("stray", "cause"), [("```", "fenced block"), ("Total,12", "last row of a spreadsheet")])
def test_a_stray_last_row_is_no_problem_though_a_gold_is_optional(tmp_path, stray, cause):
    (file := tmp_path / "own.csv").write_text(f"question,answer\nHow many?,3\n( ( ) ),\n{stray}\n")
    with pytest.raises(tr.TandemError, match=cause):
        tr.read_problems(file, task=SQL)
    assert len(tr.read_problems(file, task=SQL, drop_odd_rows=True)) == 2


def test_a_named_set_is_posed_as_the_task_too(tmp_path):
    problem = tr.read_problems("arithmetic", task=own_task(tmp_path))[0]
    assert problem.task == "Mine" and tr.grade(problem.answer, problem).correct


@pytest.mark.parametrize(("body", "reward", "correct"), [("return True", 1, True), ("return 0.25", 0.25, False)])
def test_a_number_is_the_reward(tmp_path, body, reward, correct):
    found = tr.grade(
        "", tr.Problem("s", 0, [{"role": "user", "content": "?"}], None, "?"), task=own_task(tmp_path, body)
    )
    assert (found.reward, found.correct) == (reward, correct)


@pytest.mark.parametrize(
    ("body", "name", "cause"),
    [
        ("return None", "Mine", "returned None, where a bool, a finite number or a Grade"),
        ("return float('nan')", "Mine", "returned nan"),
        ("return 1 / 0", "Mine", r"ZeroDivisionError.*\(task.py, line 3\)"),
        ("return True", "math", "would pass for the built-in"),
    ],
)
def test_a_fault_of_the_task_is_never_a_wrong_answer(tmp_path, body, name, cause):
    with pytest.raises(tr.TandemError, match=cause):
        tr.grade("", tr.read_problems(PROBLEMS, task=own_task(tmp_path, body, name))[0])


def test_a_task_that_is_not_loaded_is_named():
    with pytest.raises(tr.TandemError, match=r"no task 'sql' .* TASK=FILE.py:sql"):
        tr.grade("", tr.Problem("s", 0, [], "", "", task="sql"))


def test_tandem_grade_takes_the_task(tmp_path, monkeypatch, capsys):
    row = json.loads(PROBLEMS.read_text().splitlines()[0])
    file = write_lines(tmp_path / "in.jsonl", [row | {"response": text} for text in ("```sql\nSELECT 2\n```", "Two.")])
    monkeypatch.setenv("TASK", SQL)
    main(["grade", str(file)])
    graded = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(each["correct"], each["status"]) for each in graded] == [(True, "graded"), (False, "no_answer")]


def test_a_run_holds_out_a_test_and_does_not_resume_under_a_changed_task(start, tmp_path):
    given = {"TASK": own_task(tmp_path), "TRAIN_FILES": PROBLEMS, "VAL_FILES": "", "TEST_FILES": "", "REWARD": ""}
    run, _ = start(**given)
    assert {name: each["problems"] for name, each in run.description()["data"].items()} == {
        "train": 12,
        "validation": 1,
        "test": 1,
    }
    run.append_metrics({"step": 1})
    with pytest.raises(tr.TandemError, match="the task: was Mine"):
        start(**given | {"TASK": own_task(tmp_path, "return True")})
