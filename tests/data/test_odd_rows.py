"""A user's odd rows are listed together and can be left out. A published set keeps them."""

import json

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import benchmarks
from tests.support.commands import write_lines

PROSE = "we add it up " * 9
DOUBTFUL = [PROSE, "2-Jan", "\frac{1}{2}", ["1", "2"]]
LINES = [
    '{"problem": "one", "answer": 1}',
    json.dumps({"problem": "two", "answer": PROSE}),
    r'{"problem": "\sqrt{9}", "answer": 3}',
    "a note to self",
    '{"problem": "cut", "ans',
    "[6]",
    '{"answer": "2-Jan", "problem": ""}',
    '{"problem": "eight"}',
    '{"problem": "nine", "answer": 9}',
]
FAULTS = {2: "worked solution", 3: "not valid JSON", 4: "not valid JSON", 5: "not valid JSON", 6: "expected an object"}
FAULTS |= {7: "into a date. Also, it has an answer but no problem", 8: "no answer column"}


@pytest.fixture
def odd(tmp_path):
    (tmp_path / "odd.jsonl").write_text("\n".join(LINES))
    return str(tmp_path / "odd.jsonl")


def test_every_fault_of_every_row_and_file_is_in_the_first_error(odd, tmp_path):
    (tmp_path / "b.csv").write_text("problem,answer\nAdd 1, 2,3\nOne,1\nHalve 1,2-Jan\n")
    with pytest.raises(TandemError) as refusal:
        benchmarks.load(f"{odd},{tmp_path}/b.csv")
    *lines, remedy = str(refusal.value).splitlines()
    expected = [(f"odd.jsonl, line {n}: ", fault) for n, fault in FAULTS.items()]
    expected += [("b.csv, line 2: ", "3 cells"), ("b.csv, line 4: ", "a date")]
    for line, (place, fault) in zip(lines, expected, strict=True):
        assert place in line and fault in line
    assert "DROP_ODD_ROWS=1 or --drop-odd-rows" in remedy


@pytest.mark.parametrize(("flags", "variable"), [(["--drop-odd-rows"], ""), ([], "1")])
def test_the_flag_or_the_variable_leaves_them_out_and_says_which(odd, tmp_path, monkeypatch, capsys, flags, variable):
    monkeypatch.setenv("DROP_ODD_ROWS", variable)
    main(["data", "convert", odd, "--out", str(tmp_path / "out.parquet"), *flags])
    assert [problem.answer for problem in read_problems(str(tmp_path / "out.parquet"))] == ["1", "9"]
    assert "Odd rows: 7 (dropped)\n  line 2: " in capsys.readouterr().out


def test_a_broken_record_of_several_lines_is_one_odd_row(tmp_path, capsys):
    records = [json.dumps({"problem": text, "answer": 1}, indent=2) for text in ("a", "b", "c")]
    (tmp_path / "a.json").write_text("\n".join(records).replace('"b"', r'"\sqrt b"'))
    assert [p.question for p in read_problems(str(tmp_path / "a.json"), drop_odd_rows=True)] == ["a", "c"]
    assert "left out 1 odd row(s)" in capsys.readouterr().err


def test_a_file_without_a_usable_row_is_not_offered_the_flag(tmp_path):
    with pytest.raises(
        TandemError, match=r"no answer column(.|\n)*and 95 more\nThe file has no row that can be used.$"
    ):
        read_problems(str(write_lines(tmp_path / "a.jsonl", [{"problem": "a", "result": 1}] * 100)), drop_odd_rows=True)


def test_a_number_of_any_length_is_an_answer_and_what_we_wrote_is_not_judged_again(tmp_path):
    rows = [{"problem": "a", "answer": "123456789 " * 130}, {"problem": "b", "solution": rf"\boxed{{{PROSE}}}"}]
    problems = read_problems(str(write_lines(tmp_path / "a.jsonl", rows)))
    write_parquet(tmp_path / "a.parquet", problems)
    assert [p.answer for p in read_problems(str(tmp_path / "a.parquet"))] == [rows[0]["answer"].strip(), PROSE.strip()]


def test_a_named_set_keeps_rows_that_we_would_doubt(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    rows = [{"problem": f"Problem {n}", "answer": answer} for n, answer in enumerate(DOUBTFUL)]
    source = str(write_lines(tmp_path / "rows.jsonl", rows))
    main(["data", "deepscaler", "--source", source, "--heldout-n", "2", "--expect-rows", "4"])
    main(["data", "evals", "--source", f"minerva={source}"])
    halves = [p for half in ("train", "heldout") for p in read_problems(f"{tmp_path}/deepscaler/{half}.parquet")]
    for built in (sorted(halves, key=lambda problem: problem.index), benchmarks.load("minerva")):
        assert [problem.answer for problem in built] == [PROSE.strip(), "2-Jan", "rac{1}{2}", "1, 2"]


def test_deepscaler_builds_from_its_real_rows(real_data, tmp_path, tiny):
    source = ["--source", str(real_data / "deepscaler_10000.jsonl"), "--expect-rows", "9998"]
    main(["data", "deepscaler", *source, "--out-dir", str(tmp_path), "--model", tiny[0].name])
    train, heldout = (read_problems(f"{tmp_path}/{half}.parquet") for half in ("train", "heldout"))
    assert (len(train), len(read_problems(f"{tmp_path}/copies.parquet")), len(heldout)) == (8957, 41, 1000)
    assert max(len(problem.answer) for problem in train + heldout) > 1200


def test_a_sheets_total_is_odd_and_a_column_without_a_name_is_no_column(tmp_path):
    (tmp_path / "a.csv").write_text("problem,answer,level ,\n2+3?,5,hard,\nTotal,5,,\n")
    with pytest.raises(TandemError, match="its problem is 'Total'"):
        read_problems(str(tmp_path / "a.csv"))
    assert [p.columns for p in read_problems(str(tmp_path / "a.csv"), drop_odd_rows=True)] == [{"level": "hard"}]
