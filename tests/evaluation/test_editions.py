"""Which edition of the built-in task an evaluation takes."""

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.evaluation import sampled
from tandem_rlvr.evaluation.journal import journal_for
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.evaluation.results import write_result
from tandem_rlvr.evaluation.targets import Target

SUMS = "f8ca39207f272c43"  # the first edition's held-out problems


class PlannedError(Exception):
    pass


@pytest.fixture
def planned(tiny, tmp_path, monkeypatch):
    """The settings under which `tandem eval solo` would sample."""

    def plan_only(target, selection, *_):
        raise PlannedError(Plan.make(selection, target.model).settings())

    def planned(*flags):
        monkeypatch.setattr(sampled, "solo", plan_only)
        common = ["--model", tiny[0].name, "--benchmarks", "arithmetic", "--out", str(tmp_path / "solo.json")]
        with pytest.raises(PlannedError) as caught:
            main(["eval", "solo", *common, *flags])
        return caught.value.args[0]

    return planned


def test_the_newest_is_the_default_and_is_not_paired_with_the_first(planned):
    newest, first = planned(), planned("--arithmetic-edition", "1")
    assert first["problems_sha256"]["arithmetic"].startswith(SUMS)
    assert "arithmetic_edition" not in first  # as the releases that had no other wrote it
    assert "arithmetic_edition (2 against None)" in sampled.unpaired(newest, first)


def test_a_finished_result_keeps_its_edition(planned, tmp_path):
    first = planned("--arithmetic-edition", "1")
    write_result(tmp_path / "solo.json", {"settings": first}, "gens", [])
    assert planned() == first


def test_an_interrupted_result_keeps_its_edition(planned, tmp_path):
    first = planned("--arithmetic-edition", "1")
    with pytest.raises(KeyboardInterrupt), journal_for(tmp_path / "solo.json", first) as journal:
        journal.add((0, 0), {})
        raise KeyboardInterrupt
    assert planned() == first


@pytest.mark.parametrize(("stated", "edition"), [({}, 1), ({"arithmetic_edition": 2}, 2)])
def test_a_run_is_evaluated_on_the_edition_that_it_trained_on(tiny, tmp_path, stated, edition):
    run = RunFolder(tmp_path)
    write_json(run.description_file, {"format_version": 1, "settings": {"tandem": stated}})
    assert Target(tiny[0], run, 1).arithmetic_edition(tmp_path / "solo.json") == edition
