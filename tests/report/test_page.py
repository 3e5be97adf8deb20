"""The page of a large study, in a browser."""

import re

import pytest

from tandem_rlvr import read_metrics
from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json
from tests.support.large_study import ARMS, BENCHMARKS
from tests.support.results import make_result

pytestmark = pytest.mark.stack
# The lowest contrast of any text, and of any chart's marker, with what lies behind it.
CONTRAST = """() => {
  const parse = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const behind = (node) => {
    const [r, g, b, a = 1] = parse(getComputedStyle(node).backgroundColor);
    return a === 1 ? [r, g, b] : behind(node.parentElement).map((under, n) => a * [r, g, b][n] + (1 - a) * under);
  };
  const light = (rgb) => [0.2126, 0.7152, 0.0722]
    .reduce((sum, w, n) => sum + w * ((rgb[n] / 255 + 0.055) / 1.055) ** 2.4, 0);
  const ratio = (node) => {
    const pair = [parse(getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"]), behind(node)];
    const [dark, bright] = pair.map(light).sort();
    return (bright + 0.05) / (dark + 0.05);
  };
  const texts = [...document.querySelectorAll("main :not(option, title, select)")]
    .filter((node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
  return [texts, [...document.querySelectorAll(".marker")]].map((nodes) => Math.min(...nodes.map(ratio)));
}"""


def boxes(page, selector):
    return page.locator(selector).evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")


@pytest.mark.parametrize("width", [375, 1280])
def test_it_fits_the_screen_with_arms_as_rows_and_labels_that_can_be_read(large, open_page, width):
    page = open_page(large.page, width)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [text.split("\n")[0] for text in page.locator("#summary tbody th").all_inner_texts()] == ARMS
    assert all(box["left"] >= 0 and box["right"] <= width for box in boxes(page, ".figure"))  # No digit is hidden.
    heading = page.locator("#summary td").first.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert heading == ('"solo pass@1 (%)"' if width < 1280 else "none")
    labels = boxes(page, "figure text")
    assert len(labels) > 50 and min(box["height"] for box in labels) >= 11
    assert all(box["left"] >= 0 and box["right"] <= width for box in labels)


def test_it_opens_with_the_models_the_juniors_and_the_sizes(large, open_page):
    opening = open_page(large.page).inner_text("main > :first-child")
    for fact in ("grpo: vanilla_grpo from senior; step 300; seed 1, 2, 3", "small", "other", "aime: 8 x 4"):
        assert fact in opening


def test_twelve_arms_have_twelve_colours_and_ties_both_show(large, open_page):
    page = open_page(large.page, 390)
    assert (
        len(set(page.locator("#pass_at_k .legend .marker").evaluate_all("all => all.map(m => m.getAttribute('fill'))")))
        == 12
    )
    for chart in ("#pass_at_k figure >> nth=0", "#training figure >> nth=1"):  # two tie in one, and all in the other
        places = [(round(box["x"] / 4), round(box["y"] / 4)) for box in boxes(page, f"{chart} >> .marker")]
        assert len(set(places)) == len(places) >= 24
    assert "Bars are 95% intervals" in page.inner_text("#pass_at_k") and "bands run" in page.inner_text("#training")
    page.click("#pass_at_k .legend button")
    assert page.locator("#legibility figure >> nth=0 >> .marker").count() == 11


def test_any_metric_can_be_plotted_and_settings_are_compared(large, open_page):
    page = open_page(large.page)
    page.select_option("[name=metric]", "timing_s/step")
    assert page.locator("#training figcaption").all_inner_texts() == ["timing_s/step"]
    assert [text.split()[0] for text in page.locator("#differences tbody th").all_inner_texts()] == ["LR", "tandem.arm"]


def test_surprise_is_listed_and_missing_authors_are_owned_up_to(large, open_page):
    page = open_page(large.page)
    assert "\u21b5\u00a07.50" in page.inner_text("article .remarks")
    assert boxes(page, "article .surprise")[1]["width"] > 3  # the newline's
    page.select_option("[name=phase]", "handoff")
    page.select_option("[name=arm]", "grpo")
    remarks = page.locator("article .remarks").all_inner_texts()
    assert remarks[0] == "" and "was not kept" in remarks[-1]


def test_two_arms_are_read_side_by_side_and_back_restores_the_view(large, open_page):
    page = open_page(large.page)
    page.fill("[name=problem]", "9")
    page.select_option("[name=arm]", ARMS[0])
    page.select_option("[name=beside]", ARMS[5])
    left, right = page.locator("article header").all_inner_texts()[:2]
    assert f"{BENCHMARKS[1]} \u00b7 problem 9, sample 0" in left and ARMS[5] in right and "problem 9, sample 0" in right
    assert boxes(page, "article")[0]["top"] == boxes(page, "article")[1]["top"]
    before = page.inner_text("#list")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("[name=beside]"), page.inner_text("#list")) == (ARMS[5], before)
    page.go_back()
    assert page.input_value("[name=beside]") == "" and ARMS[5] not in page.inner_text("#list")
    page.fill("[name=problem]", "999")
    assert page.inner_text("#position") == "problem 999 is not in this page"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_contrast_and_focus_hold_in_both_schemes(large, open_page, scheme):
    page = open_page(large.page, scheme=scheme)
    assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
        scheme == "light"
    )
    text, markers = page.evaluate(CONTRAST)
    assert text >= 4.5 and markers >= 3
    page.keyboard.press("Tab")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineWidth") == "2px"
    page.focus("#next")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "next" and page.inner_text("#position").startswith("11 to")


def column(page, number):
    return [float(text.split()[0]) for text in page.locator(f"#summary td:nth-child({number + 1})").all_inner_texts()]


def test_the_reader_chooses_the_baseline_and_the_order(large, open_page, tmp_path):
    page = open_page(large.page)
    page.click("#summary th button >> nth=3")
    assert column(page, 3) == sorted(column(page, 3), reverse=True)
    best, second = page.locator("#summary tbody tr").evaluate_all("rows => rows.map(row => row.dataset.arm)")[:2]
    page.select_option("[name=baseline]", second)
    flags = [f"--out={tmp_path}/r.html", f"--tables={tmp_path}", f"--baseline={second}"]
    main(["report", str(large.folder / "results"), *flags])
    wanted = {"arm": best, "measure": "handoff pass@1", "junior": "small", "benchmark": "macro"}
    (row,) = (row for row in read_json(tmp_path / "results.json")["rows"] if wanted.items() <= row.items())
    shown = "{difference:+.1f} [{difference_low:+.1f}, {difference_high:+.1f}]\n{verdict}".format(**row)
    assert page.inner_text("#summary tbody tr >> nth=0 >> .paired >> nth=2") == shown
    assert "baseline" in page.inner_text("#summary tbody th >> nth=1")
    page.click("text=In words")
    assert re.match(
        rf"grpo is worse in solo pass@1 \(by \d+\.\d points\).* against {second}", page.inner_text(".conclusion")
    )
    page.click("#summary th button >> nth=3")
    page.reload()
    assert column(page, 3) == sorted(column(page, 3)) and page.input_value("[name=baseline]") == second


def test_headings_stay_in_sight_and_links_keep_the_choices(large, open_page):
    page = open_page(large.page)
    page.locator("#summary tbody tr >> nth=8").evaluate("row => row.scrollIntoView()")
    assert boxes(page, "#summary thead th")[1]["top"] == pytest.approx(0, abs=1)
    page.select_option("[name=phase]", "handoff")
    page.fill("[name=search]", "nothing")
    page.click("#contents >> text=Training")
    assert (
        boxes(page, "#training")[0]["top"] == pytest.approx(0, abs=1) and page.inner_text("#position") == "none match"
    )
    page.click("#clear")
    assert page.input_value("[name=phase]") == "" and page.inner_text("#position").startswith("1 to 10")


def test_charts_of_pass_at_k_share_an_axis_and_tooltips_give_logged_values(large, open_page):
    page = open_page(large.page)
    ticks = [
        page.locator(f"#pass_at_k figure >> nth={n} >> text[text-anchor=end]").all_text_contents() for n in range(3)
    ]
    assert ticks[0] == ticks[1] == ticks[2] != []
    logged = [read_metrics(run)["critic/score/mean"] for run in large.folder.glob("runs/grpo_seed_*")]
    tips = page.locator("#training figure >> nth=0 >> title").all_text_contents()
    points = [found.groups() for tip in tips if (found := re.fullmatch(r"grpo, step (\d+): (.*)", tip))]
    assert len(points) > 100
    assert all(float(value) == pytest.approx(sum(logged)[int(step)] / 3, rel=1e-4) for step, value in points)
    assert "5e-06" in page.inner_text("#differences") and "99999" not in page.inner_text("#differences")


def test_each_juniors_surprise_can_be_read_and_no_rollouts_are_claimed(large, open_page):
    page = open_page(large.page)
    page.select_option("[name=phase]", "solo")
    page.select_option("[name=junior]", "other")
    assert "junior other" in page.inner_text("article header")
    shades = page.locator("article >> nth=0 >> .surprise").evaluate_all("all => all.map(s => s.style.cssText)")
    assert [span.get_attribute("title") for span in page.locator("article >> nth=0 >> .surprise").all()][1:] == [
        "9 nats",
        "15 nats",
    ]
    assert len(set(shades)) == 3 and "rollouts" not in page.inner_text("#transcripts .note >> nth=0")


def test_beside_says_so_where_the_other_arm_lacks_the_sample(tmp_path, open_page):
    for name in ("both", "solo_only"):
        make_result(tmp_path / name / "solo.json", "solo", {"a": [[True]] * 2})
    make_result(tmp_path / "both/handoff.json", "handoff", {"a": [[True]] * 2}, junior="small")
    main(["report", str(tmp_path), f"--out={tmp_path}/r.html"])
    page = open_page(tmp_path / "r.html")
    page.select_option("[name=beside]", "solo_only")
    shown = page.locator("article").all_inner_texts()
    assert "solo_only" in shown[1] and "handoff" in shown[2] and "no such transcript" in shown[3]


def test_validation_and_an_early_and_a_late_step_are_read_side_by_side(trained, tmp_path, open_page):
    main(["report", str(trained.run.path), f"--out={tmp_path}/r.html"])
    page = open_page(tmp_path / "r.html")
    page.select_option("[name=phase]", "validation")
    texts = [each["text"] for each in trained.run.records(2, validation=True)]
    assert page.locator("article pre").all_text_contents()[:2] == texts[:2]
    for name, value in {"phase": "training", "step": "1", "beside_step": "3"}.items():
        page.select_option(f"[name={name}]", value)
    early, late = page.locator("article header").all_inner_texts()[:2]
    assert (
        "step 1" in early and "step 3" in late and boxes(page, "article")[0]["top"] == boxes(page, "article")[1]["top"]
    )
