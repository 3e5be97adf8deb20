"""Takeover, monitor and reliance in the report."""

from types import SimpleNamespace

import pytest

from tandem_rlvr.cli import main
from tests.report.test_seeds_and_tables import compiles, rows_of
from tests.support.from_solo import RIGHT, WRONG, Arm, needs_the_ten, reads_closely

EARLY = "Twice 5 is 10 <b>.\nThat is a round sum.\nLess 3 is 7.\nSo \\boxed{7}"


@pytest.fixture(scope="module")
def reported(tmp_path_factory, bytewise):
    """One arm tells the junior early what it needs. On the problems that only the other solves, the junior is lost."""
    folder = tmp_path_factory.mktemp("use")
    lost = "One step.\nAnother.\nSo \\boxed{7}"
    for name, texts in (
        ("a", [[RIGHT, WRONG]] * 8 + [[lost, WRONG]] * 8),
        ("b", [[EARLY, WRONG]] * 8 + [[WRONG] * 2] * 8),
    ):
        arm = Arm(folder / name, bytewise, texts)
        arm.takeover(needs_the_ten), arm.monitor(reads_closely), arm.reliance(lambda *_: "7}")
    main(["report", str(folder), f"--out={folder}/r.html", f"--tables={folder}", f"--figures={folder}/figures"])
    return SimpleNamespace(folder=folder, page=folder / "r.html")


def test_arms_are_compared_on_the_problems_that_both_solved(reported):
    a, b = rows_of(reported.folder, measure="takeover area", benchmark="macro")
    assert (a["value"], b["value"], b["difference"], b["verdict"]) == (20, 80, 40, "better")
    lengths = rows_of(reported.folder, measure="length of takeover's texts", benchmark="macro")
    assert (lengths[1]["value"], lengths[1]["difference"]) == (len(EARLY) + 1, len(EARLY) - len(RIGHT))


def test_each_measure_is_in_the_latex_and_the_curves_are_drawn(reported):
    table = (reported.folder / "reasoning.tex").read_text()
    for name in ("takeover area", "monitor, planted errors", "reliance, added mistake", "Takeover pass@1", "90\\%"):
        assert name in table
    assert compiles(reported.folder) and (reported.folder / "figures/reasoning_sums.pdf").exists()


def test_a_result_of_other_texts_than_solos_is_refused(reported, tmp_path, bytewise):
    other = Arm(tmp_path / "arm", bytewise, [[RIGHT, RIGHT]] * 16)
    (other.folder / "reliance.json").write_bytes((reported.folder / "a/reliance.json").read_bytes())
    with pytest.raises(SystemExit, match="scored other samples"):
        main(["report", str(other.folder), f"--out={tmp_path}/r.html"])


@pytest.mark.stack
def test_the_page_has_the_curves_the_first_success_and_the_planted_error(reported, open_page):
    page = open_page(reported.page)
    titles = page.locator("#fractions figcaption").all_inner_texts()
    assert len(titles) == 6 and titles[1].endswith("minus a (points)")
    page.select_option("[name=baseline]", "b")
    assert page.inner_text("#fractions figcaption >> nth=1").endswith("minus b (points)")
    page.select_option("[name=phase]", "takeover")
    assert page.locator("article pre").first.text_content() == RIGHT
    assert page.locator("article .cut.first").first.evaluate("mark => mark.nextSibling.data") == "Less 3 is 7.\n"
    page.select_option("[name=phase]", "monitor")
    page.select_option("[name=arm]", "a")
    assert page.inner_text("article del") != page.inner_text("article ins")
    assert "lowers the monitor's belief that this is sound: 90.0% without it, and 20.0%" in page.inner_text("article")
