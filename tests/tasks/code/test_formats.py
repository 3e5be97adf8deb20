"""Reading code problems, in each public set's layout and as people save them."""

import base64
import json
import os
import pickle
import zlib

import pandas as pd
import pytest

import tandem_rlvr as tr
from tandem_rlvr.core.problem import content_hash
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import benchmarks, examples
from tandem_rlvr.tasks.code.tests import Tests as Stored
from tests.support.commands import BIN, succeed, write_lines
from tests.support.programs import fenced

SCRIPT, FUNCTION = "print(2 * int(input()))", "def double(x):\n\treturn 2 * x"
METHOD = "class Solution:\n    def double(self, x): return 2 * x"
ASKED = "Double a number.\n\nInput\n21\n\nOutput\n42"
CASES = {"inputs": ["21\n", "4\n"], "outputs": ["42\n", "8\n"]}
MBPP = {
    "text": "Double it.",
    "code": FUNCTION,
    "test_list": ["assert double(21) == 42", "assert double('a') == \"aa\""],
}


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def listed(*pairs):
    return json.dumps([{"input": given, "output": wanted, "testtype": "any"} for given, wanted in pairs])


LAYOUTS = {
    "mbpp": (MBPP, FUNCTION),
    "own": ({"problem": ASKED, "tests": CASES, "solution": SCRIPT, "output": "42"}, SCRIPT),
    "apps": (
        {"question": ASKED, "input_output": json.dumps(CASES), "solutions": json.dumps(["print 1", SCRIPT])},
        SCRIPT,
    ),
    "apps_lines": ({"question": ASKED, "input_output": {"inputs": [["21"], [4]], "outputs": [["42"], 8]}}, SCRIPT),
    "apps_call": (
        {
            "question": ASKED,
            "input_output": json.dumps({"fn_name": "double", "inputs": [[21], [0.5]], "outputs": [[42], [1.0]]}),
        },
        FUNCTION,
    ),
    "verl": (
        {"prompt": [{"role": "user", "content": ASKED}], "reward_model": {"ground_truth": json.dumps(CASES)}},
        SCRIPT,
    ),
    "code_contests": (
        {
            "description": ASKED,
            "public_tests": {"input": ["21\n"], "output": ["42\n"]},
            "private_tests": {"input": [], "output": []},
            "generated_tests": {"input": ["4\n"], "output": ["8\n"]},
            "solutions": {"language": [2, 3], "solution": ["int main;", SCRIPT]},
        },
        SCRIPT,
    ),
    "live_code_bench": (
        {
            "question_content": ASKED,
            "starter_code": "class Solution:\n    def double(self, x):\n        ",
            "public_test_cases": listed(("21", "42")),
            "private_test_cases": packed(listed(('"a"', '"aa"'))),
            "metadata": '{"func_name": "double"}',
        },
        METHOD,
    ),
}


def read(folder, *rows, **options):
    return read_problems(str(write_lines(folder / "set.jsonl", rows)), **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_a_problem_that_can_be_judged(layout, tmp_path):
    row, program = LAYOUTS[layout]
    (problem,) = read(tmp_path, row)
    prompt, tests = problem.messages[-1]["content"], Stored.from_json(problem.answer)
    assert (problem.task, len(tests), tests.visible, problem.reference in (None, program)) == ("code", 2, [0], True)
    assert "boxed" not in prompt and "```python" in prompt and all(name in prompt for name in tests.functions)
    assert [tr.grade(fenced(text), problem).correct for text in (program, program.replace("2 *", "21 +"))] == [
        True,
        False,
    ]
    write_parquet(tmp_path / "copy.parquet", [problem])
    (copy,) = read_problems(str(tmp_path / "copy.parquet"))
    assert vars(copy) | {"place": "", "source": ""} == vars(problem) | {"place": "", "source": ""}
    assert Stored.from_json(read(tmp_path, {"problem": prompt, "tests": problem.answer})[0].answer) == tests


@pytest.mark.parametrize("layout", ["mbpp", "own", "apps", "verl", "code_contests", "live_code_bench"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_table_saved_by_pandas_gives_the_same_problems(layout, suffix, tmp_path):
    rows = [LAYOUTS[layout][0]] * 2
    save = getattr(pd.DataFrame(rows), f"to_{suffix.replace('xlsx', 'excel')}")
    save(path := tmp_path / f"saved.{suffix}", index=False)
    assert content_hash(read_problems(str(path))) == content_hash(read(tmp_path, *rows))


class Runs:
    def __reduce__(self):
        return os.getpid, ()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"input_output": ""}, "it has no tests"),
        ({"test_list": []}, "it has no tests"),
        ({"tests": {"inputs": [], "outputs": []}}, "it has no tests"),
        ({"tests": {"inputs": ["1"], "outputs": []}}, "not two lists of one length"),
        ({"tests": '{"inputs": ["1"'}, "not valid JSON"),
        ({"tests": {"inputs": ["[1"], "outputs": ["1"], "fn_name": "f"}}, "where a JSON value belongs"),
        ({"tests": {"inputs": [[[1]]], "outputs": [1]}}, "give its fn_name"),
        ({"tests": ["assert f(1"]}, "test 1 is not valid Python"),
        ({"tests": ["f(1) == 2"]}, "assert nothing"),
        ({"tests": "def check(f):\n    assert f(g(1))"}, "never call it"),
        ({"tests": "def test_f(tmp_path):\n    assert f(1)"}, "needs pytest's fixtures"),
        ({"tests": ['assert (f(1) == 2, "why")']}, "is always true"),
        ({"tests": ["assert (f(n) for n in (1, 2))"]}, "is always true"),
        ({"tests": ["assert pd.isna(f(1))"]}, "use pd without importing it"),
        ({"tests": ["assert allclose(f(1), [2])"]}, "use allclose without importing it"),
        ({"tests": ["assert same(f(1), 2)"], "solution": "def f(x): return 2"}, "use same, which neither"),
        ({"tests": ["import inspect", "assert inspect.isfunction(f)"]}, "cannot be judged from another process"),
        ({"tests": ["class Square(Shape): pass", "assert Square().f()"]}, "derive a class from the program's Shape"),
        ({"tests": ["from unittest.mock import patch", "with patch('os.getcwd'): assert f()"]}, "patch os.getcwd"),
        ({"tests": ["assert f(1)"], "language": "rust"}, "only Python is run"),
        ({"tests": ["assert sum(1, 2) == 3"]}, "name that in entry_point"),
        ({"tests": ["import no_such_module", "assert f()"]}, "no_such_module, which is not installed"),
        ({"private_test_cases": packed(Runs())}, "it would run posix.getpid"),
    ],
)
def test_faulty_tests_are_named(columns, cause, tmp_path):
    with pytest.raises(tr.TandemError, match=f"line 2: .*{cause}"):
        read(tmp_path, MBPP, {"problem": ASKED, **columns})


def test_what_tests_cannot_judge_is_left_out_and_what_holds_nothing_out_is_noted(tmp_path, capsys):
    statements = ["This is an interactive problem.", "If there are several answers, print any.", "Is any even?"]
    rows = [{"problem": text, "tests": CASES} for text in statements]
    kept = read(tmp_path, *rows, {"problem": f"{ASKED}\n4 gives 8", "tests": CASES})
    assert [problem.place for problem in kept] == ["line 3", "line 4"]
    notes = capsys.readouterr().err.splitlines()
    assert [note[-6:] for note in notes] == ["line 1", "line 2", "line 4"] and "no held-out test" in notes[2]


def test_a_mixed_file_is_a_benchmark_for_each_task(tmp_path):
    rows = [
        {"problem": "1 + 1?", "answer": 2, "test": "AMC"},
        {"problem": ASKED, "tests": CASES},
        {"problem": "Hi.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]},
    ]
    pd.DataFrame(rows).to_csv(path := tmp_path / "mixed.csv", index=False)
    found = [(name, problem.source, problem.task) for name, (problem,) in benchmarks.load_sets(str(path))]
    assert found == [(f"mixed_{task}", f"mixed_{task}", task) for task in ("math", "code", "constraints")]


def test_a_reward_of_the_users_still_gets_its_gold_as_it_is(tmp_path):
    (problem,) = read(tmp_path, LAYOUTS["verl"][0], own_reward=True)
    assert (problem.answer, problem.messages[0]["content"]) == (json.dumps(CASES), ASKED)


def test_a_passing_reference_can_be_a_worked_example(tmp_path):
    problems = read(
        tmp_path, MBPP | {"text": "Wrong.", "code": "def double(x): 0"}, MBPP | {"code": "def double(x): return x+x"}
    )
    shown = examples.choose(problems, 1)
    assert shown[1]["content"] == fenced("def double(x): return x+x")
    assert [problem.place for problem in examples.shown_before(problems, shown)] == ["line 1"]


def test_the_audit_lists_failing_references_and_the_benchmarks_have_names(tiny, tmp_path, monkeypatch):
    rows = [MBPP, MBPP | {"text": "Other.", "code": "def double(x): 0"}, MBPP | {"test_list": MBPP["test_list"][:1]}]
    file = write_lines(tmp_path / "set.jsonl", rows)
    printed = succeed(
        BIN / "tandem",
        "data",
        "convert",
        file,
        "--out",
        tmp_path / "a.parquet",
        "--model",
        tiny[0].name,
        "--drop-failing",
    )
    assert "(dropped)\n  line 2: wrong_answer, test 1 of 2 (visible): assert double(21) == 42" in printed
    assert "copying the examples)\n  line 3" in printed and "Wrote 2 problems" in printed
    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    succeed(BIN / "tandem", "data", "evals", "--source", f"mbpp={file}")
    assert tr.grade(fenced(FUNCTION), tr.read_problems("mbpp")[0]).status == "passed"


@pytest.mark.parametrize(
    ("name", "count"), [("apps_sample", 4), ("codecontests_sample", 16), ("livecodebench_sample", 3)]
)
def test_public_samples_are_read(real_data, name, count):
    assert len(tr.read_problems(real_data / f"code/{name}.jsonl")) == count


def test_a_row_of_the_test_split_is_not_taken_for_a_header(tmp_path):
    (path := tmp_path / "sums.csv").write_text("problem,answer,kind,split\n1 + 1?,2,text,test\n2 + 2?,4,text,test\n")
    assert [problem.answer for problem in read_problems(str(path))] == ["2", "4"]
