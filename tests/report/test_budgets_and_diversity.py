"""What the report says of the arms' budgets, and of the variety of their answers."""

from types import SimpleNamespace

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json, write_json, write_jsonl
from tandem_rlvr.report import budgets
from tandem_rlvr.runs.folder import OPTIMIZER_STEPS, SAMPLED_TOKENS, RunFolder
from tandem_rlvr.tasks.math.diversity import distinct_answers
from tests.support.results import make_result


def arm(folder, rows):
    write_json(folder / "run.json", {"format_version": 2, "settings": {}, "senior_role": "generator"})
    write_jsonl(folder / "metrics.jsonl", [{"step": 0}, *({"step": n} | row for n, row in enumerate(rows, 1))])
    return SimpleNamespace(name=folder.name, runs=[RunFolder(folder)])


def test_arms_that_spent_alike_get_no_warning_and_others_get_their_figures(tmp_path):
    step = {OPTIMIZER_STEPS: 2, SAMPLED_TOKENS: 1000}
    usual, alike = arm(tmp_path / "usual", [step] * 3), arm(tmp_path / "alike", [step | {SAMPLED_TOKENS: 1050}] * 3)
    assert not list(budgets.differences([usual, alike, SimpleNamespace(name="base", runs=[])]))
    of_verifier = {SAMPLED_TOKENS: 1000, "tandem/generator_updates": 3}
    (tokens,) = budgets.differences([usual, arm(tmp_path / "two", [step] * 3 + [of_verifier])])
    assert "sampled tokens" in tokens and "usual 3,000; two 4,000" in tokens
    (steps,) = budgets.differences([usual, arm(tmp_path / "older", [{}] * 9)])
    assert "training steps" in steps and "usual 3; older 9" in steps


def test_right_answers_are_one_and_a_missing_answer_is_none():
    texts = [r"\boxed{1/2}", r"\boxed{0.5}", r"\boxed{x + 1}", r"\boxed{x+1}", r"\boxed{3}", "no idea"]
    assert distinct_answers(texts, [True, True, False, False, False, False]) == 3
    assert distinct_answers(["no idea"], [False]) == 0


def test_a_collapse_to_one_answer_shows_in_the_result_and_in_the_tables(tmp_path):
    wrong = {"sums": [[False] * 4] * 6}
    varied = {"texts": [rf"\boxed{{{n}}}" for n in (2, 3, 4, 4)]}
    before = make_result(tmp_path / "all/before/solo.json", "solo", wrong, each=lambda idx: varied)
    after = make_result(tmp_path / "all/collapsed/solo.json", "solo", wrong)
    assert [read_json(file)["distinct_answers"]["macro"] for file in (before, after)] == [3, 1]
    main(["report", str(tmp_path / "all"), "--out", str(tmp_path / "page.html"), "--tables", str(tmp_path / "tables")])
    lines = [line for line in (tmp_path / "tables/results.csv").read_text().splitlines() if "solo diversity" in line]
    assert any(line.startswith("collapsed") and ",-2.0," in line for line in lines)
    assert "solo diversity (answers)" in (tmp_path / "page.html").read_text()
