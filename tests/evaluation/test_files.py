"""Journals, regrading and damaged results: what works on saved samples without a model."""

import json
import re

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.evaluation.journal import journal_for
from tandem_rlvr.runs import results
from tests.support.results import make_result


def interrupted(out, settings, *keys):
    with pytest.raises(KeyboardInterrupt), journal_for(out, settings) as journal:
        for key in keys:
            journal[key] = {"text": str(key)}
        raise KeyboardInterrupt


def test_a_journal_survives_a_kill_in_the_middle_of_a_line(tmp_path):
    out, partial = tmp_path / "solo.json", tmp_path / "solo.partial.jsonl"
    interrupted(out, {"n": 2}, (0, 1), (0, 0))
    partial.write_bytes(partial.read_bytes()[:-5])
    with journal_for(out, {"n": 2}) as journal:
        assert ((0, 1) in journal, (0, 0) in journal) == (True, False)
        journal[0, 0] = {"text": "again"}
        assert [journal[0, sample]["text"] for sample in (0, 1)] == ["again", "(0, 1)"]
        with pytest.raises(TandemError, match="Another evaluation"), journal_for(out, {"n": 2}):
            pass
    assert not partial.exists()


def test_samples_made_with_other_settings_are_neither_reused_nor_lost(tmp_path):
    interrupted(tmp_path / "solo.json", {"n": 2}, (0, 0))
    before = (tmp_path / "solo.partial.jsonl").read_bytes()
    with pytest.raises(TandemError, match=r"n \(2 against 4\)"), journal_for(tmp_path / "solo.json", {"n": 4}):
        pass
    assert (tmp_path / "solo.partial.jsonl").read_bytes() == before


def test_macro_is_the_plain_mean_of_benchmarks_and_the_header_is_read_without_the_samples(tmp_path):
    path = make_result(tmp_path / "solo.json", "solo", {"a": [[True, False]], "b": [[False, False]] * 3})
    whole = json.loads(path.read_text())
    assert whole["metrics"]["macro"] == {"pass@1": 0.25, "pass@2": 0.5}
    assert results.read_header(path) | {"gens": list(results.read_entries(path, "gens"))} == whole


def test_regrading_mends_verdicts_and_figures(tmp_path, capsys):
    for phase in ("solo", "handoff"):
        make_result(tmp_path / f"{phase}.json", phase, {"a": [[True, False]] * 3}, grader="older")
    main(["eval", "regrade", str(tmp_path)])
    handoff = json.loads((tmp_path / "handoff.json").read_text())
    assert handoff["metrics"]["a"]["pass@1"] == handoff["share_of_solo"]["macro"]["pass@1"]["value"] == 1
    assert handoff["provenance"]["earlier_graders"] == ["older"]
    assert "3 verdict(s) changed" in capsys.readouterr().out


def test_a_journal_that_an_earlier_grader_began_is_kept(tmp_path):
    interrupted(tmp_path / "solo.json", {"n": 2, "grader": 1}, (0, 0))
    with journal_for(tmp_path / "solo.json", {"n": 2, "grader": 2}) as journal:
        assert (0, 0) in journal and journal.needs_regrading


def test_a_result_that_was_cut_short_is_not_already_there(tmp_path):
    path = make_result(tmp_path / "solo.json", "solo", {"a": [[True]] * 2000})
    settings = results.read_header(path)["settings"]
    assert results.is_done(path, settings)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(TandemError, match="not a whole JSON file"):
        results.is_done(path, settings)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda result: result.pop("gens"), "it has no 'gens'"),
        (lambda result: result["gens"].pop(1), "problem 1 is missing"),
        (lambda result: result["gens"].pop(), "has 2 entries, and should have 3"),
        (lambda result: result["gens"].reverse(), "out of place"),
        (lambda result: result["gens"][1].pop("statuses"), "it has no 'statuses'"),
        (lambda result: result["gens"][1]["correct"].pop(), "lacks a part of a sample"),
    ],
)
def test_a_damaged_result_is_named_and_never_paired_askew(tmp_path, damage, cause):
    for arm in ("one", "other"):
        path = make_result(tmp_path / arm / "solo.json", "solo", {"a": [[True, False]] * 3})
    damage(result := json.loads(path.read_text()))
    path.write_text(json.dumps(result))
    with pytest.raises(SystemExit, match=f"other/solo.json is damaged: .*{cause}"):
        main(["report", str(tmp_path), "--out", str(tmp_path / "report.html")])


@pytest.mark.parametrize(
    ("mask", "shown", "warned"), [([1, 0, 0, 1], "50.0% +2.0", False), ([1] * 4, "0.0% +0.0", True)]
)
def test_the_juniors_part_in_a_handoff_is_saved_and_shown(tmp_path, capsys, mask, shown, warned):
    path = make_result(tmp_path / "handoff.json", "handoff", {"a": [[True]]}, each=lambda idx: {"senior_masks": [mask]})
    main(["eval", "regrade", str(path)])
    printed = capsys.readouterr().out
    assert re.search(shown, printed) and ("nearly a solo result" in printed) == warned
    assert results.read_header(path)["authorship"]["macro"]["junior_share"] == mask.count(0) / 4
    main(["report", str(tmp_path), "--out", str(tmp_path / "report.html")])
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert ("nearly a solo result" in text) == warned
