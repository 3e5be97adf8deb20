"""The page of a large study, in a browser."""

import pytest

from tests.support.large_study import ARMS, BENCHMARKS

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


@pytest.mark.parametrize("width", [390, 1280])
def test_it_fits_the_screen_with_arms_as_rows_and_labels_that_can_be_read(large, open_page, width):
    page = open_page(large.page, width)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [text.split("\n")[0] for text in page.locator("#summary tbody th").all_inner_texts()] == ARMS
    scrolled = page.locator("#summary .scroll").evaluate("box => (box.scrollLeft = 5000, box.scrollLeft)")
    assert (scrolled > 0) == (width == 390) and boxes(page, "#summary tbody th")[0]["left"] == pytest.approx(
        36 if width > 390 else 16, abs=1
    )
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
