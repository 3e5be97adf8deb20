import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.report import writing
from tests.support.results import asking, make_result

HOSTILE = "\U0001f600 </script><img src=x onerror=\"document.title='ran'\"><!-- {{ 1 + 1 }} $x$"


def verdicts(right_of_four):
    return [[sample < right for sample in range(4)] for right in right_of_four]


@pytest.fixture
def study(tmp_path):
    """Problems vary far more than arms do, so only pairing can show that tandem's handoff is better."""
    solo = {"easy": verdicts([1, 2, 3] * 8), "hard": verdicts([0, 0, 3] * 8)}
    better = {"easy": verdicts([2, 2, 3] * 8), "hard": verdicts([0, 0, 3] * 8)}
    for name, arm, handoff in (("a tandem <b>", "tandem_grpo", better), ("control", "vanilla_grpo", solo)):
        make_result(tmp_path / "results" / name / "solo.json", "solo", solo, HOSTILE, arm=arm)
        make_result(tmp_path / "results" / name / "handoff.json", "handoff", handoff, HOSTILE, arm=arm)
    return tmp_path / "results"


def report(*arguments, out):
    main(["report", *map(str, arguments), "--out", str(out)])
    return out


def test_the_terminal_gives_paired_differences_and_figures_are_saved(study, tmp_path, capsys):
    report(study, "--figures", tmp_path / "figures", out=tmp_path / "report.html")
    lines = capsys.readouterr().out.partition("paired difference from control")[2].splitlines()
    assert "within noise" in next(line for line in lines if "solo pass@1" in line)
    handoff = next(line for line in lines if "handoff pass@1" in line)
    assert "41.7 [" in handoff and "+4.2 [+" in handoff and handoff.endswith("better")
    assert (tmp_path / "figures/pass_at_k_macro.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "change", [{"problems_sha256": "other"}, {"sampling": {"temperature": 1}}, {"junior": "other"}]
)
def test_results_that_differ_are_not_paired(study, tmp_path, change):
    make_result(study / "control/handoff.json", "handoff", {"easy": verdicts([1]), "hard": verdicts([1])}, **change)
    with pytest.raises(SystemExit, match=f"cannot be paired.*{next(iter(change))}"):
        report(study, out=tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


@pytest.mark.stack
def test_in_a_browser_text_stays_text_and_the_filters_work(study, tmp_path, open_page):
    page = open_page(report(study, out=tmp_path / "report.html"))
    assert page.inner_text(".conclusion").startswith("a tandem <b> is better in handoff pass@1 (by ")
    assert page.title() == "Tandem RLVR report"
    assert set(page.locator("article pre").all_text_contents()) == {HOSTILE}
    assert page.inner_text("#position") == "1 to 10 of 768"
    for name, value in {"arm": "control", "phase": "handoff", "benchmark": "hard", "verdict": "right"}.items():
        page.select_option(f"[name={name}]", value)
    assert page.inner_text("#position") == "1 to 10 of 24"
    assert page.locator("article .senior").first.text_content() == HOSTILE[:3]
    assert page.locator("article .junior").first.text_content() == HOSTILE[3:]
    page.click("#next")
    assert page.inner_text("#position") == "11 to 20 of 24"


@pytest.mark.stack
def test_a_real_evaluation_shows_training_curves_and_surprise(evaluated, tmp_path, open_page):
    page = open_page(report(evaluated.folder, out=tmp_path / "report.html"))
    assert page.locator("#training figure svg").count() == 12
    page.select_option("[name=phase]", "solo")
    first = evaluated.legibility["per_sample"][0]
    shades = (
        page.locator("article").first.locator(".surprise").evaluate_all("spans => spans.map(s => parseFloat(s.title))")
    )
    assert shades == first["token_ce"]
    assert page.locator("article pre").first.text_content() == evaluated.solo["gens"][0]["texts"][0]
    for phase, question in (("training", "gold: "), ("validation", "930 + 30?")):
        page.select_option("[name=phase]", phase)
        assert question in page.inner_text("article") and "reward " in page.inner_text("article header")
        assert bool(page.locator("article .junior").count()) == (phase == "training")


@pytest.mark.stack
def test_a_large_evaluation_keeps_the_page_small_and_every_filter_filled(study, tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(writing, "TRANSCRIPT_BYTES", 30_000)
    page = open_page(report(study, out=tmp_path / "report.html"))
    assert len(page.text_content("#data")) < 45_000
    assert "of 768 samples" in page.inner_text("#transcripts .note >> nth=0")
    for benchmark in ("easy", "hard"):
        for verdict in ("right", "wrong"):
            page.select_option("[name=benchmark]", benchmark)
            page.select_option("[name=verdict]", verdict)
            assert page.locator("article").count() > 3


@pytest.mark.parametrize(
    ("ours", "theirs", "question"),
    [([4, 4], [0, 0], str), ([4] * 40, [0] * 40, lambda idx: str(idx % 2)), ([3] * 4 + [2] * 56, [2] * 60, str)],
    ids=["two_problems", "two_problems_repeated", "four_that_differ"],
)
def test_a_few_problems_give_no_verdict(tmp_path, capsys, ours, theirs, question):
    for name, right in (("a_control", theirs), ("tandem", ours)):
        make_result(tmp_path / name / "solo.json", "solo", {"a": verdicts(right)}, each=lambda i: asking(question(i)))
    page = report(tmp_path, out=tmp_path / "report.html").read_text()
    assert "better" not in capsys.readouterr().out and "tandem cannot be told from a_control" in page
