"""Files in ProcessBench's format, and the figures of a verifier of steps."""

import json

import pandas as pd
import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.cli import main
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.recipes.tango.verdicts import figures, judging
from tandem_rlvr.recipes.tango.verdicts.evaluations import labelled_solutions
from tandem_rlvr.recipes.tango.verdicts.labelled_steps import read_labelled_steps
from tandem_rlvr.runs import results
from tests.support.commands import write_lines
from tests.support.results import make_result

ROWS = [
    {"id": "a", "problem": "1?", "steps": ["It's \\frac{1}{2}", "b, c"], "final_answer_correct": False, "label": 1},
    {"id": "b", "problem": "2?", "steps": ["é\n"], "final_answer_correct": True, "label": -1},
]


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("json", lambda path: path.write_text(json.dumps(ROWS, indent=2), encoding="utf-8-sig")),
        ("parquet", pd.DataFrame(ROWS).to_parquet),
        ("csv", pd.DataFrame(ROWS).to_csv),
        ("xlsx", pd.DataFrame(ROWS).to_excel),
    ],
)
def test_every_format_gives_the_same_solutions(tmp_path, suffix, save):
    save(path := tmp_path / f"gsm8k.{suffix}")
    found = read_labelled_steps(str(path))
    assert found == read_labelled_steps(str(write_lines(tmp_path / "gsm8k.jsonl", ROWS)))
    assert [(each.subset, each.steps, each.first_error) for each in found] == [
        ("gsm8k", row["steps"], row["label"]) for row in ROWS
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": 2}, "a step from 0 to 1"),
        ({"label": None}, "no label"),
        ({"steps": "a. b."}, "list of texts"),
        ({"final_answer_correct": "maybe"}, "true or false"),
    ],
)
def test_an_odd_row_is_named_or_dropped(tmp_path, change, cause):
    file = str(write_lines(tmp_path / "own.jsonl", [ROWS[1], ROWS[0] | change]))
    with pytest.raises(TandemError, match=f"line 2: .*{cause}"):
        read_labelled_steps(file)
    assert len(read_labelled_steps(file, drop_odd_rows=True)) == 1


@pytest.mark.parametrize(("typed", "label"), [("\N{MINUS SIGN}1", -1), ("1.0", 1), ("0E+00", 0)])
def test_a_label_as_a_spreadsheet_spells_it(tmp_path, typed, label):
    (found,) = read_labelled_steps(str(write_lines(tmp_path / "own.jsonl", [ROWS[0] | {"label": typed}])))
    assert found.first_error == label


def test_a_limit_takes_flawed_and_flawless_solutions_alike(tmp_path):
    file = str(write_lines(tmp_path / "own.jsonl", [ROWS[0]] * 5 + [ROWS[1]] * 5))
    assert [each.first_error for each in labelled_solutions(file, False, 0, 4)] == [1, -1, 1, -1]


def metrics(phase, **benchmarks):
    """Each solution has three steps, and is given as its label and the verdicts on them."""

    def gen(name, idx, label, said):
        solution = {"step_spans": [()] * 3, "step_verdicts": [mark == "+" for mark in said], "first_error": label}
        solution |= {"correct": label < 0, "verdict": "-" not in said if said else None, "verification": said}
        asked = {"benchmark": name, "idx": idx, "messages": [{"role": "user", "content": f"{name}{idx}"}], "gold": ""}
        return asked | {"solutions": [solution | {"format": 1}]}

    gens = [gen(name, idx, *case) for name, cases in benchmarks.items() for idx, case in enumerate(cases)]
    return figures.summary(list(map(figures.counts_of, gens)), phase)["metrics"]


CASES = [(1, "+--"), (1, "-++"), (2, "+++"), (0, ""), (-1, "+++"), (-1, "+-+")]


def test_first_error_is_the_mean_over_subsets_of_a_harmonic_mean():
    found = metrics("first_error", a=CASES, b=[(0, "-++"), (-1, "+++")])
    own = found["by_benchmark"]["a"]
    assert (own["flawed_accuracy"], own["flawless_accuracy"], own["f1"]) == pytest.approx((1 / 4, 1 / 2, 1 / 3))
    assert own["step_accuracy"] == pytest.approx((1 / 4 + 8 / 10) / 2) and found["f1"] == pytest.approx(2 / 3)


def test_a_missing_verdict_is_a_rejection_and_correct_is_the_positive_class():
    found = metrics("verify", a=CASES)
    expected = {"accuracy": 4 / 6, "balanced_accuracy": 5 / 8, "precision": 1 / 2, "recall": 1 / 2, "f1": 1 / 2}
    expected |= {"no_verdict": 1 / 6, "too_few_steps": 1 / 6, "steps_match": 5 / 6}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_solutions_that_could_not_be_graded_are_warned_of():
    header = {"metrics": metrics("verify", a=CASES[:1]), "grader_timeouts": 2, "grader_errors": 1}
    (warning,) = figures.warnings(header)
    assert "on 3 solution(s)" in warning


def test_regrading_solo_gives_verify_the_new_truth(tmp_path):
    text = steps.solution_of(["One."], "1")
    solo = make_result(tmp_path / "arm/solo.json", "solo", {"sums": [[False]] * 4}, text=text)
    said = {"verification": "", "verdict": True, "step_verdicts": [True], "format": 1.0}
    gens = [gen | {"solutions": [gen["solutions"][0] | said]} for gen in judging._solutions_of(solo)]
    header = {"phase": "verify", "benchmarks": ["sums"], "sampling": {}, "settings": {}, "provenance": {}}
    header |= figures.summary(list(map(figures.counts_of, gens)), "verify")
    results.write_result(verified := solo.with_name("verify.json"), header, "gens", gens)
    assert results.read_header(verified)["metrics"]["accuracy"] == 0
    main(["eval", "regrade", str(solo.parent)])
    assert results.read_header(verified)["metrics"]["accuracy"] == 1
