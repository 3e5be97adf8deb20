"""Results of refine and of verify in the report."""

from dataclasses import asdict

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.core.files import read_json
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.recipes.tango.verdicts import figures as verdict_figures
from tandem_rlvr.report.arms import arrange, pooled
from tandem_rlvr.report.folders import find_result_folders
from tandem_rlvr.report.writing import write_report
from tandem_rlvr.runs.results import write_result
from tests.support.results import asking, attempt, make_refinement

MENDED = [attempt(0, False, "<script>first</script>"), attempt(1, True)]
FOOLED = [attempt(0, False), attempt(0, True)]


def report(folder, figures=None, **changes):
    for name, chain, own in (("fooled", FOOLED, {}), ("mends", MENDED, changes)):
        problems = [[chain, [attempt(n % 2, True)]] for n in range(12)]
        make_refinement(folder / name / "refine.json", {"a": problems}, **{"rounds": 3} | own)
    write_report(
        arrange(pooled(find_result_folders([folder])), None, {}), folder / "page.html", figures, folder / "tables"
    )


def test_arms_are_compared_at_the_first_round_the_last_and_each_between(tmp_path):
    report(tmp_path, tmp_path / "figures")
    rows = {row["measure"]: row for row in read_json(tmp_path / "tables/results.json")["rows"] if row["arm"] == "mends"}
    found = {name: (rows[name]["difference"], rows[name]["verdict"]) for name in ("first accuracy", "final accuracy")}
    assert found == {"first accuracy": (0, "within noise"), "final accuracy": (50, "better")}
    assert [rows[f"accepted at round {n}"]["value"] for n in range(3)] == [50, 100, 100]
    assert (tmp_path / "figures/rounds_a.pdf").exists()


def test_arms_under_different_protocols_are_not_paired(tmp_path):
    with pytest.raises(TandemError, match="differ in: rounds"):
        report(tmp_path, rounds=2)


@pytest.mark.stack
def test_the_page_plots_the_rounds_and_shows_a_chain_as_a_conversation(tmp_path, open_page):
    report(tmp_path)
    page = open_page(tmp_path / "page.html", width=390)
    titles = ["accuracy (%)", "accepted (%)", "precision: accepted chains that are right (%)"]
    assert page.locator("#rounds figcaption").all_inner_texts() == titles
    page.fill("[name=search]", "<script>")
    assert page.locator("article").first.locator(".turn").all_inner_texts() == [
        "First attempt, round 0 wrong\n\n<script>first</script>",
        "Verifier: rejects\n\n<b>Hm.</b>",
        "Revision, round 1 right\n\nSo \\boxed{1}",
        "Verifier: accepts\n\n<b>Hm.</b>",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.stack
def test_the_page_colours_each_step_by_its_verdict(tmp_path, open_page):
    text = "<step>\U0001f600 1</step> <step>2</step> \\boxed{2}"
    solution = {"text": text, "correct": False, "step_spans": steps.step_spans(text), "verification": "<i>Hm.</i>"}
    solution |= asdict(steps.Verification.read("", text, 2)) | {"step_verdicts": [True, False], "verdict": False}
    gens = [{"benchmark": "a", "idx": 0, "gold": "1", "solutions": [solution], **asking("1?")}]
    header = {"phase": "verify", "model": "m", "verifier": "v", "benchmarks": ["a"], "n_problems": 1, "sampling": {}}
    header |= verdict_figures.summary(list(map(verdict_figures.counts_of, gens)), "verify")
    write_result(tmp_path / "arm/verify.json", header | {"settings": {"model": "m"}, "provenance": {}}, "gens", gens)
    write_report(pooled(find_result_folders([tmp_path])), tmp_path / "page.html", None, None)
    page = open_page(tmp_path / "page.html")
    assert page.inner_text("article .step.passed") == "<step>\U0001f600 1</step>"
    assert page.inner_text("article .step.failed") == "<step>2</step>"
    assert page.locator("article pre").all_text_contents() == [text, "<i>Hm.</i>"]
