"""Journals, regrading and drift: what works on saved samples without a model."""

import json
import math

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.errors import TandemError
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.journal import journal_for
from tests.support.results import make_result


def interrupted(out, settings, *keys):
    with pytest.raises(KeyboardInterrupt), journal_for(out, settings) as journal:
        for key in keys:
            journal.add(key, {"text": str(key)})
        raise KeyboardInterrupt


def test_a_journal_survives_a_kill_in_the_middle_of_a_line(tmp_path):
    out, partial = tmp_path / "solo.json", tmp_path / "solo.partial.jsonl"
    interrupted(out, {"n": 2}, (0, 1), (0, 0))
    partial.write_bytes(partial.read_bytes()[:-5])
    with journal_for(out, {"n": 2}) as journal:
        assert ((0, 1) in journal, (0, 0) in journal) == (True, False)
        journal.add((0, 0), {"text": "again"})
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


def test_drift_equals_the_definition(tmp_path):
    texts = {"base": [1, 1, 2, 2], "grpo": [1, 1, 1, 3], "tandem": [1, 1, 2, 2]}
    flags = []
    for name, token_ids in texts.items():
        flags += [
            f"--{name}",
            str(make_result(tmp_path / name / "solo.json", "solo", {"a": [[True]] * 3}, token_ids=token_ids)),
        ]
    main(["eval", "drift", *flags, "--out", str(tmp_path / "drift.json")])
    drift = json.loads((tmp_path / "drift.json").read_text())
    expected = (
        0.5 * math.log(0.5 / 0.625) + 0.5 * math.log(2) + 0.75 * math.log(0.75 / 0.625) + 0.25 * math.log(2)
    ) / 2
    grpo = drift["jensen_shannon"]["grpo"]
    assert grpo["total"] == pytest.approx(expected) == sum(grpo["by_base_frequency"].values())
    assert grpo["by_base_frequency"]["0 to 1e-05"] == pytest.approx(0.25 * math.log(2) / 2)
    assert drift["jensen_shannon"]["tandem"]["total"] == 0
    assert (drift["most_moved"]["reversed_share"], drift["most_moved"]["rank_correlation"]) == (1, pytest.approx(-1))
    make_result(tmp_path / "grpo/solo.json", "solo", {"a": [[True]] * 3}, problems_sha256="other")
    with pytest.raises(SystemExit, match="problems_sha256"):
        main(["eval", "drift", *flags, "--out", str(tmp_path / "again.json")])
