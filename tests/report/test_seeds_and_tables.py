"""Pooling seeds, several juniors, and the files that a paper takes."""

import csv
import json
import os
import shutil
from statistics import fmean

import pytest

from tandem_rlvr import read_result
from tandem_rlvr.cli import main
from tests.support.commands import run
from tests.support.large_study import ARMS, BENCHMARKS
from tests.support.results import make_result

LABELS = ["=cmd|' /C calc'!A0", r"[a] 50% & $x_1^2$ #~{ \input{/nowhere} <b>", "*caf\u00e9"]


def rows_of(folder, **wanted):
    rows = json.loads((folder / "results.json").read_text())["rows"]
    return [row for row in rows if wanted.items() <= row.items()]


def compiles(folder):
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("needs pdflatex")
    return (
        run(
            "pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=batchmode", "all.tex", cwd=folder
        ).returncode
        == 0
    )


def seeded(folder, name, seed, right, settings=None, step=5):
    origin = {"training_seed": seed, "arm_sha256": settings or name, "step": step}
    correct = {"a": [[sample < right + idx % 2 for sample in range(8)] for idx in range(40)]}
    make_result(folder / f"{name}_seed_{seed}_step_{step}/solo.json", "solo", correct, arm="tandem_grpo", origin=origin)


def report(folder, *flags):
    main(["report", str(folder), f"--out={folder}/r.html", f"--tables={folder}", *flags])
    return rows_of(folder, measure="solo pass@1", benchmark="macro")


def test_seeds_are_pooled_into_their_mean_and_each_is_given(large):
    rows = rows_of(large.folder / "tables", measure="handoff pass@1", junior="other", benchmark="macro")
    files = sorted(large.folder.glob(f"results/{ARMS[3]}_seed_*/handoff.other-*.json"))
    seeds = [100 * read_result(file).correct.mean() for file in files]
    assert [row["arm"] for row in rows] == ARMS and rows[3]["seeds"] == [1, 2, 3]
    assert (rows[3]["seed_values"], rows[3]["value"]) == (pytest.approx(seeds), pytest.approx(fmean(seeds)))
    assert rows[3]["difference"] == pytest.approx(fmean(seeds) - rows[0]["value"], abs=1e-5)
    assert (rows[1]["verdict"], rows[-1]["verdict"]) == ("within noise", "better")


def test_a_gain_that_one_lucky_seed_makes_is_noise(tmp_path):
    for seed, right in enumerate((2, 2, 7)):
        seeded(tmp_path, "a", seed, 2)
        seeded(tmp_path, "b", seed, right)
    assert [(row["arm"], row["verdict"]) for row in report(tmp_path)] == [("a", None), ("b", "within noise")]
    assert [row["verdict"] for row in report(tmp_path, "--each-seed")].count("better") == 1


def test_steps_of_one_run_are_not_taken_for_seeds(tmp_path):
    for seed, step in ((1, 5), (1, 10), (2, 5), (2, 10)):
        seeded(tmp_path, "a", seed, 2, step=step)
    assert [row["seeds"] for row in report(tmp_path)] == [[1, 2], [1, 2]]


def test_a_seed_that_lacks_a_phase_is_not_pooled_in_silence(tmp_path):
    for seed in (1, 2):
        seeded(tmp_path, "a", seed, 2)
    make_result(tmp_path / "a_seed_1_step_5/handoff.json", "handoff", {"a": [[True] * 8] * 40})
    with pytest.raises(SystemExit, match=r"only one has .*handoff\.json"):
        report(tmp_path)


def test_labels_stay_text_in_a_spreadsheet_and_in_latex(tmp_path):
    for name in "abc":
        seeded(tmp_path, name, 1, 2)
    rows = report(tmp_path, *(f"--label={name}_seed_1_step_5={text}" for name, text in zip("abc", LABELS, strict=True)))
    with (tmp_path / "results.csv").open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["arm"] for row in rows] == LABELS and {row["arm"] for row in table} == {f"'{LABELS[0]}", *LABELS[1:]}
    assert float(table[0]["value"]) == rows[0]["value"] == 31.25
    assert "$31.2$" in (tmp_path / "summary.tex").read_text() and compiles(tmp_path)


def test_two_cyrillic_benchmarks_get_two_figures(large):
    names = {path.name for path in (large.folder / "figures").glob("*.pdf")}
    assert names == {"training.pdf"} | {
        f"{kind}_{name}.pdf" for kind in ("pass_at_k", "legibility") for name in ("macro", *BENCHMARKS)
    }


def test_a_run_of_the_first_release_can_be_read_compared_and_plotted(first_release, large, tmp_path, capsys):
    main(["show", str(first_release / "run"), "--step", "1", "--limit", "0"])
    printed = capsys.readouterr().out
    assert printed.count("\n-- reward ") == 16 and "gold: " in printed and "[junior]" in printed
    main(["diff", *(str(large.folder / f"runs/{name}") for name in ("grpo_seed_1", "grpo_again_seed_2"))])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [lines[1][0], *lines[1][-2:]] == ["LR", "1e-06", "2e-06"] and lines[2][0] == "SEED"
    main(["plot", str(first_release / "run"), "--metric", "actor/grad_norm", "--out", str(tmp_path / "a.svg")])
    assert "actor/grad_norm" in (tmp_path / "a.svg").read_text()
    with pytest.raises(SystemExit, match="Did you mean actor/grad_norm"):
        main(["plot", str(first_release / "run"), "--metric", "actor/gradnorm"])
    with pytest.raises(SystemExit, match="no such validation rollouts"):
        main(["show", str(first_release / "run"), "--validation"])
