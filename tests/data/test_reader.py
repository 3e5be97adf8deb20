import csv
import datetime
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading import tables
from tandem_rlvr.data.reading.columns import ReadOptions
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problem_file, read_problems
from tandem_rlvr.tasks.math.task import MATH_INSTRUCTION
from tests.support.commands import write_lines

ROWS = [
    ('Is $f(x, y) = \\frac{x}{y}$ "odd"; or even?\n\nExplain.', "1/2"),
    ("Ren\u00e9\u2019s caf\u00e9 charges 5 \u20ac.", "NA"),
    ("Count.", "025"),
    ("Find the pair.", "(1, 2)"),
    ("Round it.", "1.50"),
]
RECORDS = [{"problem": problem, "answer": answer} for problem, answer in ROWS]


def as_csv(rows=ROWS, header=("problem", "answer"), above=(), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([*above, header, *rows])
    return text.getvalue()


def read(path, **options):
    return [(p.question, p.answer) for p in read_problem_file(str(path), ReadOptions(**options)).problems]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}")
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
TEXTS = {
    "clean.csv": as_csv(lineterminator="\n"),
    "windows.csv": as_csv(lineterminator="\n").replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + as_csv(delimiter=";"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "title.csv": as_csv(above=[["Problem set, week 3"], []]),
    "blank.csv": as_csv([ROWS[0], [], ["", ""], *ROWS[1:], [" "]]),
    "joined.csv": as_csv(ROWS[:2]) + as_csv(ROWS[2:]),
    "names.CSV": as_csv([(n, a, p, "") for n, (p, a) in enumerate(ROWS)], ["", " Final Answer ", "QUESTION", ""]),
    "lines.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_as_people_save_it_gives_the_same_problems(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"):
        (tmp_path / name).write_bytes(TEXTS[name].encode(encoding))
        assert read(tmp_path / name) == ROWS, encoding


def test_binary_formats_and_verls_schema(tmp_path):
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "plain.parquet")
    assert read(tmp_path / "plain.parquet") == ROWS
    assert read(workbook(tmp_path / "book.xlsx", [["Notes"]], [["Title"], [], ["Problem", "Answer"], *ROWS])) == ROWS
    problems = read_problems(str(tmp_path / "plain.parquet"))
    write_parquet(tmp_path / "verl.parquet", problems)
    assert read_problems(str(tmp_path / "verl.parquet")) == problems
    assert problems[2].messages == [{"role": "user", "content": f"Count. {MATH_INSTRUCTION}"}]


@given(
    st.lists(st.text('ab ,;"\t\n\\{}$|', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv(tmp_path_factory, statements, delimiter):
    rows = [(statement, "1") for statement in statements]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(as_csv(rows, delimiter=delimiter))
    assert read(path) == rows


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ({"answer": 27.0}, "27"),
        ({"answer": 0}, "0"),
        ({"answer": 123456789012345678901}, "123456789012345678901"),
        ({"final_answer": ["$2n$"], "solution": ["long"]}, "$2n$"),
        ({"answer": "3 * 400 = <<3*400=1200>>1200\n#### 1,200"}, "1200"),
        ({"solution": r"First \boxed{1}; so $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}"),
    ],
)
def test_answers_as_data_sets_write_them(tmp_path, row, answer):
    assert read(write_lines(tmp_path / "p.jsonl", [{"question": "Q"} | row])) == [("Q", answer)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"problem,answer\nOne,1\nAdd 1, 2,3\n", "a.csv, line 3: 3 cells under a header of 2"),
        ("a.csv", b'problem,answer\nOne,1\n"Open,2\nNext,3\n', "a.csv, line 3: a quoted cell is not closed"),
        ("a.csv", b"problem,answer,answer\nOne,1,2\n", "line 1: two columns are named 'answer'"),
        ("a.csv", b"problem,answer\nHalve 1,2-Jan\n", "line 2: .* turned into a date"),
        ("a.csv", b"problem,result\nOne,1\n", "no answer column among 'problem', 'result'"),
        ("a.csv", b"problem,answer\n,1\n", "line 2: it has an answer but no problem"),
        (
            "a.csv",
            "problem,answer\n\u041d\u0430\u0439\u0442\u0438,1\n".encode("cp1251"),
            "line 2: its text is garbled.* give --encoding",
        ),
        ("a.csv", b"", "no header row"),
        ("a.jsonl", b'{"problem": "a", "answer": 1}\n{"problem": "b", "ans\n', "line 2: not valid JSON"),
        ("a.jsonl", b'{"problem": "a", "question": "b", "answer": 1}', "line 1: .* different problems"),
        ("a.jsonl", b'{"problem": "a", "answer": [1, 2]}', "line 1: .* alternatives or parts"),
        ("a.jsonl", b'{"problem": "a", "answer": "\\frac{1}{2}"}', "double each backslash"),
        ("a.jsonl", b'{"problem": "a", "solution": "' + b"we add it up " * 9 + b'"}', "worked solution"),
        ("a.jsonl", b"\n", "holds no problem"),
        ("a.parquet", b"text", "no readable parquet"),
        ("a.xlsx", b"text", "no xlsx workbook"),
        ("a.pdf", b"text", "cannot read .pdf"),
    ],
)
def test_what_is_ambiguous_names_file_row_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TandemError, match=message):
        read(tmp_path / name)


def test_flags_settle_what_cannot_be_found(tmp_path):
    (tmp_path / "a.csv").write_bytes("Aufgabe;Wert\n\u041d\u0430\u0439\u0442\u0438;1\n".encode("cp1251"))
    flags = {"problem_column": "aufgabe", "answer_column": "Wert", "encoding": "cp1251"}
    assert read(tmp_path / "a.csv", **flags) == [("\u041d\u0430\u0439\u0442\u0438", "1")]
    book = workbook(tmp_path / "b.xlsx", *([["problem", "answer"], ["Q", number]] for number in (1, 2.5)))
    assert read(book, sheet="sheet1") == [("Q", "2.5")]
    with pytest.raises(TandemError, match="several sheets"):
        read(book)


def test_an_answer_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    with pytest.raises(TandemError, match=r"row 2: the answer is lost, as .* date"):
        read(workbook(tmp_path / "a.xlsx", [["problem", "answer"], ["Halve 1", datetime.date(2026, 1, 2)]]))


def test_input_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "huge.jsonl").open("wb") as sparse:
        sparse.truncate(tables.MAX_BYTES + 1)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", "0" * 100_000)
    with pytest.raises(TandemError, match="over the limit of 2 GiB"):
        read(tmp_path / "huge.jsonl")
    monkeypatch.setattr(tables, "MAX_BYTES", 10_000)
    with pytest.raises(TandemError, match="over the limit"):
        read(tmp_path / "bomb.xlsx")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("aime24", 30, "204"), ("aime25", 30, "70"), ("aime25_alt", 30, "70"), ("aime26", 30, "277"),
        ("amc23", 40, "27"), ("amc22_23", 83, "142"), ("math500", 500, r"\left( 3, \frac{\pi}{2} \right)"),
        ("minerva_math", 272, "1.6"), ("olympiadbench", 675, "2"), ("gsm8k_test", 1319, "18"),
        ("gsm8k_train_2000", 2000, "72"), ("deepscaler_sample_2000", 1998, "28"), ("deepscaler_edge_rows", 9, "850"),
    ],
)  # fmt: skip
def test_real_files_read_with_no_flags(real_data, name, count, first):
    problems = read_problems(str(real_data / f"{name}.jsonl"))
    assert (len(problems), problems[0].answer) == (count, first)
