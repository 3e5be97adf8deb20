"""Public data sets in their own shapes, and files that came to harm on the way."""

import json
import re

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.columns import ReadOptions
from tandem_rlvr.data.reading.reader import read_problem_file, read_problems
from tests.support.commands import CASES, write_lines

SHAPES = [
    "orz_train_pairs.json", "orz_eval_from_value.json", "json_string_ground_truth.parquet", "body_and_question.jsonl",
    "chat_without_box_request.parquet", "chat_asks_for_answer_line.parquet", "numina_placeholder_answers.jsonl",
    "options_and_label.jsonl",
]  # fmt: skip
# The answers that are read, and what is said of each row that is left out.
DAMAGED = {
    "cat_bom.csv": (["2", "4"], []),
    "cat_swapped.csv": (["2", "4", "6"], []),
    "extra_comma_optional_col.csv": (["2"], ["line 3: 4 cells", "line 4: 4 cells"]),
    "excel_date_de.csv": (["2"], ["line 2: .* date"]),
    "excel_date_full.csv": (["2"], ["line 2: .* date"]),
    "excel_date_name.csv": (["2"], ["line 2: .* spreadsheet error"]),
    "excel_sci.csv": (["2"], ["line 2: .* rounded", "line 3: .* rounded"]),
    "bs_answer_nu.jsonl": (["2"], ["line 1: .* backslash"]),
    "bs_answer_tan.jsonl": (["2"], ["line 1: .* backslash"]),
    "bs_solution_frac.jsonl": (["2"], ["line 1: .* backslash"]),
    "multi_box.jsonl": (["2, 3", "1, -1"], []),
    "pd_verl_to.csv": (["2", "4"], []),
    "pd_split.json": (["2", "10000000000000000", "0"], ["empty answer: item 2", "item 3: .* rounded"]),
    "pd_float32.parquet": (["0.1", "2.7"], ["row 3: .* 32 bits"]),
    "bytes.parquet": (["12", "1/2"], []),
    "superscript.xlsx": (["1024", "2^5"], []),
    "surrogate.jsonl": (["2"], ["line 1: .* half of a character"]),
    "index_big.jsonl": (["2", "2"], []),
}


def read(path, **options):
    return [(problem.question, problem.answer) for problem in read_problems(str(path), **options)]


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_its_golds_and_whole_prompts(name):
    folder = CASES / "problem_shapes"
    problems = read_problems(str(folder / name))
    assert [problem.answer for problem in problems] == json.loads((folder / "expected.json").read_text())[name]
    for problem, pieces in zip(
        problems, json.loads((folder / "expected_prompts.json").read_text()).get(name, []), strict=False
    ):
        assert [piece for piece in pieces if piece not in problem.messages[-1]["content"]] == []


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_gives_the_right_value_or_names_the_row(tmp_path, capsys, name):
    source, (answers, faults) = CASES / "damaged" / name, DAMAGED[name]
    assert [answer for _, answer in read(source, drop_odd_rows=True)] == answers
    said = capsys.readouterr().err
    assert [fault for fault in faults if not re.search(fault, said)] == []
    main(["data", "convert", str(source), "--out", str(tmp_path / "out.parquet"), "--drop-odd-rows"])
    assert [answer for _, answer in read(tmp_path / "out.parquet")] == answers


def test_a_cell_is_read_as_it_is_shown(tmp_path):
    shown = dict(read(CASES / "damaged/formats.xlsx", drop_odd_rows=True))
    assert [shown[name] for name in ("pct", "pct literal", "pct esc", "7/3", "1/7000")] == ["25%"] * 3 + [
        "7/3",
        "1/7000",
    ]
    assert "big sci" not in shown
    assert read(CASES / "damaged/superscript.xlsx")[0][0] == "What is 2^{10}?"
    with pytest.raises(TandemError, match=r"badxml\.xlsx is no xlsx workbook, or a damaged one"):
        read(CASES / "damaged/badxml.xlsx")


def test_lost_backslashes_are_put_back_and_listed_but_white_space_stays(tmp_path, capsys):
    typed = [r"What is $3 \times \frac{1}{2}$?", r"Find $\tan 45$ if $x \neq 0$.", r"\frac{1}{2}+1 = ?"]
    assert [statement for statement, _ in read(CASES / "damaged/bs_problem.jsonl")] == typed
    assert "lost its backslash (restored): line 1, line 2, line 3" in capsys.readouterr().err
    spaced = ["It costs $5.\ne) none", "Let\n\\[\nu = 1\\]", "$c + o = u \\\\\nu + n = t$", "have\tan apple", "a\n\top"]
    rows = [{"problem": text, "answer": 1} for text in spaced]
    assert [statement for statement, _ in read(write_lines(tmp_path / "a.jsonl", rows))] == spaced


def test_terminal_escapes_are_printed_as_text(tmp_path, capsys):
    main(["data", "convert", str(CASES / "damaged/ansi.jsonl"), "--out", str(tmp_path / "out.parquet")])
    printed = "".join(capsys.readouterr())
    assert r"line 1: \x1b[2J" in printed and "\x1b" not in printed


def test_a_gold_that_cannot_be_parsed_is_listed(tmp_path, capsys):
    rows = [{"problem": "a", "answer": r"\sqrt{2}"}, {"problem": "b", "answer": r"\frac{1}{2"}]
    assert len(read(write_lines(tmp_path / "a.jsonl", rows))) == 2
    assert re.search(r"cannot parse \(.*\): line 2 \(", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("row", "statement", "answer"),
    [
        ({"question": "Q", "choices": ["5", "7"], "answer": "B"}, "Q\n(A) 5\n(B) 7", "B"),
        ({"question": "Q", "options": ["A)5", "B)7"], "correct": "A"}, "Q\n(A) 5\n(B) 7", "A"),
        ({"question": "Q", "choices": {"text": ["5"], "label": ["A"]}, "answerKey": "A"}, "Q\n(A) 5", "A"),
        ({"question": "Q", "A": 5, "B": 7, "C": 8, "D": 9, "answer": 7}, "Q\n(A) 5\n(B) 7\n(C) 8\n(D) 9", "(B) 7"),
        ({"question": "Q (A) 5 (B) 7", "options": ["5", "7"], "answer": "A"}, "Q (A) 5 (B) 7", "A"),
        ({"context": "C", "question": "Q", "answer": "['x']"}, "C\n\nQ", "x"),
        ({"instruction": "Add.", "input": "1, 2", "output": 3}, "Add.\n\n1, 2", "3"),
        ({"question": "Q", "solution": r"So $x=\boxed{2}$ and $y=\boxed{3}$."}, "Q", "x=2, y=3"),
        ({"question": "Q", "solution": r"So $\boxed{2}$, $\boxed{2}$."}, "Q", "2"),
        ({"question": "On what date?", "answer": "1/2/2026"}, "On what date?", "1/2/2026"),
        ({"question": "Q", "answer": "6.022E+23"}, "Q", "6.022E+23"),
    ],
)
def test_more_shapes(tmp_path, row, statement, answer):
    assert read(write_lines(tmp_path / "a.jsonl", [row])) == [(statement, answer)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": '["1", "2"]'}, "alternatives or parts"),
        ({"answer": "['1' '2']"}, "saved list"),
        ({"answer": "[]"}, "no problem with an answer"),
        ({"answer": 1, "choices": ["5", "7"]}, "counted from 0 or from 1"),
        ({"answer": "2026-01-02 00:00:00"}, "date"),
        ({"answer": "#DIV/0!"}, "spreadsheet error"),
        ({"answer": "a \right)"}, "backslash"),
    ],
)
def test_a_doubtful_gold_is_never_guessed(tmp_path, row, cause):
    with pytest.raises(TandemError, match=cause):
        read(write_lines(tmp_path / "a.jsonl", [{"question": "Q"} | row]))


def test_a_reward_of_the_users_gets_chats_and_golds_as_they_are(tmp_path):
    row = {"prompt": [{"role": "user", "content": "End with ####."}], "ground_truth": '["a", "b"]'}
    assert read(write_lines(tmp_path / "a.jsonl", [row]), own_reward=True) == [("End with ####.", '["a", "b"]')]


def test_one_stray_byte_does_not_pass_in_silence(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_bytes("problem,answer\n\u6c42 x,1\nIs x \u2264 2?,1\n".encode() + b"\xa0one,1\n")
    with pytest.raises(TandemError, match=r"line \d: .*give --encoding"):
        read(path)
    path.write_bytes("problem,answer\nA caf\u00e9,1\n".encode("cp1252"))
    assert read(path) == [("A caf\u00e9", "1")]
    assert "is read as Windows-1252" in capsys.readouterr().err


def test_colliding_ids_are_not_renumbered_in_silence(tmp_path, capsys):
    rows = [{"problem": text, "answer": 1, "extra_info": {"index": 7}} for text in "ab"]
    main(["data", "convert", str(write_lines(tmp_path / "a.jsonl", rows)), "--out", str(tmp_path / "out.parquet")])
    assert "line 1 and line 2 share the id a/7" in capsys.readouterr().err
    assert [problem.id for problem in read_problems(str(tmp_path / "out.parquet"))] == ["a/0", "a/1"]


def test_a_column_may_be_given_as_a_path(tmp_path):
    rows = [{"task": {"turns": ["1 + 1?", "unused"]}, "info": '{"gold": 1.10}'}, {"task": {"turns": []}, "info": {}}]
    options = ReadOptions("task.turns.0", "info.gold", odd_rows="drop")
    file = read_problem_file(str(write_lines(tmp_path / "nested.jsonl", rows)), options)
    assert [(problem.question, problem.answer) for problem in file.problems] == [("1 + 1?", "1.10")]
    assert file.odd_rows == ["line 2: it has nothing at task.turns.0."]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"answer": "nan"}, "no problem with an answer"),
        ({"answer": "None"}, "no problem with an answer"),
        ({"label": "Number Theory"}, "reads as a topic"),
        ({"solution": "def f(n):\n    return n", "checks": "assert f(1)"}, "the answer is a program"),
    ],
)
def test_what_is_no_answer_does_not_become_a_gold(tmp_path, cells, cause):
    with pytest.raises(TandemError, match=cause):
        read_problem_file(str(write_lines(tmp_path / "rows.jsonl", [{"problem": "1 + 1?"} | cells])))
