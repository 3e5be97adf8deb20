import re
from dataclasses import replace

import datasets
import pandas as pd
import pytest

from tandem_rlvr import Problem, grade
from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import benchmarks
from tests.support.commands import read_lines, write_lines

# Each set's columns on the Hub.
HUB = {
    "math-ai/aime24": {"test": [{"id": 1, "problem": "a", "solution": r"\boxed{204}", "url": ""}]},
    "math-ai/aime25": {"test": [{"problem": "b", "answer": "70", "id": "0"}]},
    "MathArena/aime_2026": {"train": [{"problem_idx": 1, "answer": 277, "problem": "c"}]},
    "math-ai/amc23": {"test": [{"id": 0, "answer": "27", "question": "d", "url": ""}]},
    "rawsh/2024_AMC12": {
        "train": [{"exam": "2024 AMC 12B", "problem": p, "answer": a} for p, a in (("e", "5"), ("f", "D"))]
    },
    "sonthenguyen/amc12-2025-non-figure": {
        "train": [{"question": q, "answer": a} for q, a in (("g", "4{:}30"), ("h", "6"))]
    },
    "math-ai/minervamath": {"test": [{"question": "i", "answer": "4.5e33"}]},
    "HuggingFaceH4/MATH-500": {"test": [{"problem": "j", "solution": r"\boxed{0}", "answer": "p - q"}]},
    "Hothan/OlympiadBench": {"train": [{"question": "k", "solution": ["s"], "final_answer": ["$2n$"]}]},
}


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    def load(name, config):
        if name not in HUB:
            raise ConnectionError(f"Couldn't reach {name}")
        return {split: datasets.Dataset.from_list(rows) for split, rows in HUB[name].items()}

    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    monkeypatch.setattr(datasets, "load_dataset", load)
    monkeypatch.setattr(datasets, "get_dataset_config_names", lambda name: ["default"])


def test_evaluation_builds_missing_benchmarks_from_the_hubs_layouts(tmp_path, capsys):
    sets = dict(benchmarks.load_sets(f"{benchmarks.DEFAULT},math500,math-ai/amc23"))
    assert {name: [problem.answer for problem in problems] for name, problems in sets.items()} == {
        "aime24_26": ["204", "70", "277"],
        "amc23_25": ["27", "5", "6"],
        "minerva": ["4.5e33"],
        "olympiad": ["$2n$"],
        "math500": ["p - q"],
        "amc23": ["27"],
    }
    table = pd.read_parquet(tmp_path / "eval/amc23_25/test.parquet")
    assert [info["subset"] for info in table.extra_info] == ["amc23", "amc24_12B", "amc25"]
    assert set(table.ability) == {"MATH"}
    assert "The paper has 581." in capsys.readouterr().err


def test_no_network_gives_one_sentence_with_the_local_alternative(monkeypatch):
    monkeypatch.delitem(HUB, "math-ai/aime25")
    with pytest.raises(TandemError, match=r"^Could not get math-ai/aime25 .* --source aime25=FILE\.$"):
        benchmarks.load("aime25")
    with pytest.raises(SystemExit, match=r"build_deepscaler.py --source FILE\.$"):
        main(["data", "deepscaler"])


def test_the_default_split_is_the_papers(tmp_path):
    rows = [{"problem": f"Problem {n}", "answer": "" if n % 50 == 7 else str(n)} for n in range(300)]
    main(["data", "deepscaler", "--source", str(write_lines(tmp_path / "rows.jsonl", rows)), "--heldout-n", "40"])
    table = pd.DataFrame([row for row in rows if row["answer"]])
    heldout = table.sample(n=40, random_state=0)
    for name, expected in (("heldout", heldout), ("train", table.drop(heldout.index))):
        built = read_problems(str(tmp_path / f"deepscaler/{name}.parquet"))
        assert [(p.source, p.index, p.answer) for p in built] == [
            ("deepscaler", *pair) for pair in expected.answer.items()
        ]
    with pytest.raises(SystemExit, match="294 answered rows, not 300"):
        main(["data", "deepscaler", "--source", str(tmp_path / "rows.jsonl"), "--expect-rows", "300"])


def test_repeats_straddle_the_split_only_if_asked_to(tmp_path):
    source = write_lines(
        tmp_path / "rows.jsonl", [{"problem": f"Problem {n % 30}", "answer": n % 30} for n in range(60)]
    )
    for flags, straddle in (([], False), (["--keep-overlap"], True), (["--keep-overlap", "--group-repeats"], False)):
        main(["data", "deepscaler", "--source", str(source), "--heldout-n", "10", *flags])
        train, heldout = (
            {p.question for p in read_problems(str(tmp_path / f"deepscaler/{n}.parquet"))} for n in ("train", "heldout")
        )
        assert bool(train & heldout) == straddle


def test_faults_are_reported_by_row_and_dropped_only_when_asked(tmp_path, tiny, capsys):
    known = "a farmer has twelve cows and sells five of them at the market so how many cows are left on the farm"
    texts = [
        ("one", "1"),
        ("two", ""),
        ("one ", "2"),
        ("half", "0.5"),
        ("half", "1/2"),
        ("x" * 900, "3"),
        (f"{known} now", "7"),
    ]
    source = write_lines(tmp_path / "rows.jsonl", [{"problem": problem, "answer": answer} for problem, answer in texts])
    tests = write_lines(tmp_path / "exam.jsonl", [{"problem": known, "answer": 7}])
    command = ["data", "convert", str(source), "--out", str(tmp_path / "out.parquet"), "--benchmarks", str(tests)]
    command += ["--model", tiny[0].name, "--max-prompt", "500"]
    main(command)
    assert "Copies of benchmark problems: 1 (dropped)\n  line 7: exam line 1" in capsys.readouterr().out
    main([*command, "--keep-overlap"])
    printed = capsys.readouterr().out
    for finding in (
        "  line 2\n",
        "line 1: 1; line 3: 2",
        "line 6: 10",
        "line 7: exam line 1 (similarity 0.95, same answer)",
    ):
        assert finding in printed
    assert len(read_problems(str(tmp_path / "out.parquet"))) == 6
    main([*command, "--drop-conflicts", "--drop-overlong", "--drop-near-duplicates"])
    assert [problem.answer for problem in read_problems(str(tmp_path / "out.parquet"))] == ["0.5", "1/2"]


def test_real_benchmarks_build_and_real_overlaps_are_found(real_data, tmp_path, tiny, capsys):
    main(["data", "evals", "--source-dir", str(real_data)])
    built = {path.parent.name: len(read_problems(str(path))) for path in tmp_path.glob("eval/*/test.parquet")}
    assert built == {
        "aime24": 30,
        "aime25": 30,
        "aime26": 30,
        "amc23": 40,
        "amc22_23": 83,
        "minerva": 272,
        "math500": 500,
        "olympiad": 581,
        "olympiad_all": 675,
    }
    rows = read_lines(real_data / "deepscaler_sample_2000.jsonl") + read_lines(real_data / "deepscaler_edge_rows.jsonl")
    main(["data", "deepscaler", "--source", str(write_lines(tmp_path / "rows.jsonl", rows)), "--model", tiny[0].name])
    printed = capsys.readouterr().out
    found = {
        (int(ours) - 1, name, int(theirs) - 1)
        for ours, name, theirs in re.findall(r"line (\d+): (\w+) row (\d+)", printed)
    }
    assert {(2000, "math500", 101), (2001, "math500", 475)} <= found
    assert {329, 2002} <= {ours for ours, name, _ in found if name.startswith("olympiad")}
    assert "line 2007" in printed and "line 2009" in printed and "line 331" in printed


def test_eurus_gives_its_maths_without_its_own_instruction(tmp_path, monkeypatch):
    import datasets

    from tandem_rlvr.data.reading.reader import read_problems
    from tandem_rlvr.data.sets import training_sets

    asked = "What is 1+1?\n\nPresent the answer in LaTex format: \\boxed{Your answer}"
    chat = [{"role": "system", "content": "Think."}, {"role": "user", "content": asked}]
    rows = [{"ability": kind, "prompt": chat, "reward_model": {"ground_truth": "2"}} for kind in ("code", "math")]
    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    monkeypatch.setattr(datasets, "get_dataset_config_names", lambda name: ["default"])
    monkeypatch.setattr(datasets, "load_dataset", lambda name, config: {"train": datasets.Dataset.from_list(rows)})
    (problem,) = read_problems(str(training_sets.local_copy("eurus")))
    assert (problem.question, problem.answer, len(problem.messages)) == ("What is 1+1?", "2", 1)


def test_an_earlier_build_of_all_of_olympiadbench_is_kept_and_no_longer_passes_for_the_papers(tmp_path, monkeypatch):
    rows = [{"question": f"{n}?", "final_answer": ["1"], "is_multiple_answer": n < 94} for n in range(675)]
    monkeypatch.setitem(HUB, "Hothan/OlympiadBench", {"train": rows})
    whole = [replace(each, source="olympiad") for each in benchmarks.load("olympiad_all")]
    write_parquet(tmp_path / "eval/olympiad/test.parquet", whole)
    (tmp_path / "eval/olympiad_all/test.parquet").unlink()
    assert benchmarks.is_unbuilt("olympiad")
    assert [each.question for each in benchmarks.load("olympiad")] == [f"{n}?" for n in range(94, 675)]
    monkeypatch.delitem(HUB, "Hothan/OlympiadBench")
    assert len(benchmarks.load("olympiad_all")) == 675
    unmarked = write_lines(tmp_path / "copy.jsonl", [{"question": f"{n}?", "answer": 1} for n in range(675)])
    with pytest.raises(SystemExit, match="no column is_multiple_answer"):
        main(["data", "evals", "--source", f"olympiad={unmarked}"])


TABLE = {"table": {"columns": ["year"], "data": [[1999]]}, "question": "When?", "answer": "1999"}
OUT_OF_DOMAIN = {
    "boardgameqa": ([{"example": "Is it so?", "label": "unknown"}], "C", "A"),
    "strategyqa": ([{"Question ": "Is it?", "Answer": False, "Facts": "It is not."}, {"Answer": ""}], "B", "A"),
    "cruxeval": ([{"code": "def f(x): return x", "input": "['a', 2]", "output": "['a', 2]"}], '["a",2]', "['A', 2]"),
    "tablebench": ([TABLE | {"qtype": kind} for kind in ("Visualization", "FactChecking")], "1999", "2000"),
}


@pytest.mark.parametrize("name", OUT_OF_DOMAIN)
def test_tangos_sets_from_other_domains_are_built_and_graded(tmp_path, name):
    rows, right, wrong = OUT_OF_DOMAIN[name]
    main(["data", "evals", "--source", f"{name}={write_lines(tmp_path / 'rows.jsonl', rows)}"])
    (problem,) = benchmarks.load(name)
    assert [grade(rf"\boxed{{{each}}}", problem).correct for each in (right, wrong)] == [True, False]
    with pytest.raises(SystemExit, match=f"line 1 is no row of {name}'s: it has no"):
        main(["data", "evals", "--source", f"{name}={write_lines(tmp_path / 'odd.jsonl', [{'problem': 'a'}])}"])


@pytest.mark.parametrize(
    ("gold", "said", "is_right"),
    [
        ("{'a': 1}", r"\{'a': 1\}", True),
        ("'ab'", r"\texttt{'ab'}", True),
        ("[1, 2]", "[2, 1]", False),
        ("[1, 2]", "(1, 2)", False),
        ("'1'", "1", False),
        ("2", "1 + 1", False),
        ("2", "(" * 5000, False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_literal_is_right_only_if_python_holds_it_equal(gold, said, is_right):
    assert grade(rf"\boxed{{{said}}}", Problem("s", 0, [], gold, "", task="literal")).correct == is_right
