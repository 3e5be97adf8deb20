"""No problem that tests a run is one that it was trained on, or chose its best step on."""

import json

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_json
from tandem_rlvr.data.reading.reader import read_problems, read_published
from tandem_rlvr.data.sets import benchmarks, training_sets
from tandem_rlvr.data.sets.copies import copies
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.runs.folder import SCORE_PREFIX
from tests.support.commands import write_lines
from tests.training.test_own_data import planned, solved, stored


def numbers(problems):
    return [int(problem.question.split()[0]) for problem in problems]


def with_best_step(run):
    write_json(run.path / "best.json", {"step": 1, "value": 0.5, "metric": f"{SCORE_PREFIX}4"})
    return run


def test_true_copies_are_told_from_problems_that_share_a_template(real_data):
    names = ("math500", "olympiadbench", "deepscaler_sample_2000", "deepscaler_edge_rows")
    math500, olympiad, sample, edge = (read_published(str(real_data / f"{name}.jsonl")) for name in names)
    found = [{some[p].place for p in copies(some, math500 + olympiad)} for some in (sample, edge)]
    assert found == [{"line 330"}, {"line 1", "line 2", "line 3"}]


def test_a_changed_number_makes_another_problem_even_with_the_same_answer(tmp_path):
    text = "A bag holds red and green balls, and we draw twice without putting any back. {} are red. Is that likely?"
    rows = [{"problem": text.format(n), "answer": answer} for n, answer in ((3, "1/2"), (4, "1/2"), (" 3,", "0.5"))]
    first, *others = read_problems(str(write_lines(tmp_path / "bags.jsonl", rows)))
    assert list(copies(others, [first])) == [1]


def test_a_run_on_its_own_problems_holds_out_a_test_set_and_is_evaluated_on_it(start, tiny, tmp_path):
    run, _ = start(TRAIN_FILES=solved(tmp_path / "t.jsonl", [*range(200)] * 2), VAL_FILES="", TEST_FILES="")
    train, validation, test = (set(numbers(stored(run, name))) for name in ("train", "validation", "test"))
    assert test and validation and len(train) + len(validation) + len(test) == len(train | validation | test) == 200
    assert set(numbers(planned(Target(tiny[0], with_best_step(run), 1)))) == test


def test_copies_of_validation_and_benchmark_problems_leave_training(start, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_ROOT", str(tmp_path / "data"))
    files = {"TRAIN_FILES": solved(tmp_path / "t.jsonl", range(20)), "VAL_FILES": solved(tmp_path / "v.jsonl", [0, 50])}
    benchmarks.build("aime24", benchmarks.default_folder(), {"aime24": str(solved(tmp_path / "a.jsonl", [1]))})
    run, _ = start(**files)
    assert numbers(stored(run, "train")) == list(range(2, 20))
    run.append_metrics({"step": 1})
    benchmarks.build("aime25", benchmarks.default_folder(), {"aime25": str(solved(tmp_path / "b.jsonl", [2]))})
    assert len(stored(start(**files)[0], "train")) == 18  # a benchmark that is built later does not stop a resume
    assert len(stored(start(**files, KEEP_OVERLAP=1, CKPT_DIR=tmp_path / "kept")[0], "train")) == 20
    with pytest.raises(TandemError, match="Every training problem is a copy"):
        start(**files | {"VAL_FILES": files["TRAIN_FILES"]}, KEEP_OVERLAP=0, CKPT_DIR=tmp_path / "same")


def test_evaluation_leaves_out_what_the_run_has_seen(start, tiny, tmp_path, capsys):
    files = {"TRAIN_FILES": solved(tmp_path / "t.jsonl", range(20)), "VAL_FILES": solved(tmp_path / "v.jsonl", [50])}
    run, exam = with_best_step(start(**files)[0]), solved(tmp_path / "exam.jsonl", [3, 50, 60])
    trained = Target(tiny[0], run, 1)
    assert numbers(planned(trained, "--benchmarks", exam)) == [60]
    assert "on 2 of the 3 problems of exam" in capsys.readouterr().err
    assert numbers(planned(Target(tiny[0]), "--benchmarks", exam, "--unseen-by", run.path)) == [60]
    assert numbers(planned(trained, "--benchmarks", exam, "--keep-overlap")) == [3, 50, 60]
    with pytest.raises(TandemError, match="Nothing is left to test on"):
        planned(trained, "--benchmarks", files["TRAIN_FILES"])


def test_a_label_free_run_takes_its_last_save_and_may_be_tested_on_its_problems(start, tiny, tmp_path):
    own = solved(tmp_path / "t.jsonl", range(20))
    run, _ = start(arm="ttrl", TRAIN_FILES=own, VAL_FILES=own, TEST_FILES="", REWARD="", JUNIOR_MODEL="")
    for step, score in ((1, 0.9), (2, 0.1)):
        run.weights(step).mkdir(parents=True)
        run.append_metrics({"step": step, f"{SCORE_PREFIX}1": score})
    run.finish_saves()
    assert (run.best_step(), len(planned(Target(tiny[0], run, 2)))) == (2, 20)


def test_deepscaler_loses_its_copies_and_keep_overlap_gives_the_papers_rows(real_data, tiny, tmp_path, monkeypatch):
    source = ["--source", real_data / "deepscaler_sample_2000.jsonl", "--benchmarks", real_data / "olympiadbench.jsonl"]
    for name, flags in (("clean", []), ("paper", ["--keep-overlap"])):
        options = [*source, "--model", tiny[0].name, "--out-dir", tmp_path / name, *flags]
        main(["data", "deepscaler", *map(str, options)])
    clean, restored = (training_sets.read_deepscaler(tmp_path / "clean", copies) for copies in (False, True))
    paper, heldout = (read_published(str(tmp_path / f"paper/{name}.parquet")) for name in ("train", "heldout"))
    assert [json.dumps(each.messages) for each in restored] == [json.dumps(each.messages) for each in paper]
    assert {each.key for each in paper} & {each.key for each in heldout}
    assert not {each.key for each in clean} & {each.key for each in heldout}
