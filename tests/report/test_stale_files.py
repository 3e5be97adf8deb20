"""What a report shows is of today's verdicts, and what it writes takes the place of nothing that is the user's."""

import asyncio
import json

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.report import figures
from tandem_rlvr.report.charts import Chart
from tandem_rlvr.rewards import reward as rewards
from tandem_rlvr.tasks.math.grading import grader
from tandem_rlvr.tasks.verdict import Verdict
from tests.support.episodes import PROBLEM
from tests.support.results import make_result

VERDICTS = [[True, False]] * 4


def report(folder, *benchmarks, **changes):
    make_result(folder / "arm/solo.json", "solo", dict.fromkeys(benchmarks, VERDICTS), **changes)
    outputs = ["--out", folder / "page.html", "--tables", folder / "tables", "--figures", folder / "figures"]
    main(["report", str(folder / "arm"), *map(str, outputs)])


def test_an_earlier_reports_files_go_and_the_users_stay(tmp_path):
    report(tmp_path, "first", "second")
    assert (tmp_path / "tables/benchmarks.tex").exists() and list(tmp_path.glob("figures/*second*"))
    (tmp_path / "figures/mine.png").write_text("mine")
    report(tmp_path, "first")
    assert not (tmp_path / "tables/benchmarks.tex").exists() and not list(tmp_path.glob("figures/*second*"))
    assert (tmp_path / "figures/mine.png").exists()
    summary = tmp_path / "tables/summary.tex"
    for own in (summary.read_text() + "% with my note", "My summary"):
        summary.write_text(own)
        with pytest.raises(SystemExit, match="is your own, or you have edited it"):
            report(tmp_path, "first")
        assert summary.read_text() == own


def test_a_renamed_figure_and_one_drawn_outside_a_report_stay(tmp_path):
    report(tmp_path, "first", "second")
    folder = tmp_path / "figures"
    drawn = list(folder.glob("*second*"))
    kept = [file.rename(folder / f"for_the_paper_{position}{file.suffix}") for position, file in enumerate(drawn)]
    assert {file.suffix for file in kept} == {".pdf", ".png"}
    plotted = [folder / "plot.png", folder / "plot.pdf"]
    figures.save([Chart(title="Reward", kind="curves", series={0: [(1, 0.1), (2, 0.2)]})], ["arm"], *plotted)
    report(tmp_path, "first")
    assert all(file.exists() for file in kept + plotted)


def test_answers_that_were_not_graded_are_in_every_table(tmp_path):
    report(tmp_path, "first", each=lambda idx: {"statuses": ["graded", "timeout" if idx else "graded"]})
    assert {row["grader_failures"] for row in json.loads((tmp_path / "tables/results.json").read_text())["rows"]} == {3}
    assert "grader failed count as wrong; in one figure, at most 3" in (tmp_path / "tables/summary.tex").read_text()


def test_evaluation_tries_a_timeout_again_and_stops_at_too_many(monkeypatch):
    monkeypatch.setattr(rewards, "verify_here", lambda *_: asyncio.sleep(0, Verdict(False, "timeout")))
    monkeypatch.setattr(grader, "grade", lambda text, gold, patience: Verdict(patience > 1))
    assert asyncio.run(rewards.verify_patiently(PROBLEM, "")).correct
    require_few_failures({"grader_timeouts": 10, "n_problems": 100, "n": 2})
    with pytest.raises(TandemError, match="failed on 11 of 200 answers"):
        require_few_failures({"grader_timeouts": 10, "grader_errors": 1, "n_problems": 100, "n": 2})


def test_the_bound_on_grader_failures_counts_only_the_attempts_that_chains_made():
    ended_early = {"grader_timeouts": 11, "n_problems": 100, "n": 2, "rounds": 20, "attempts": 210}
    with pytest.raises(TandemError, match="failed on 11 of 210 answers"):
        require_few_failures(ended_early)
