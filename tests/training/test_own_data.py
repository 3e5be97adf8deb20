"""A user's own problems and models, from the launcher to the plan of an evaluation."""

import re
import shutil

import huggingface_hub
import pytest

from tandem_rlvr.cli import evaluate, main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.evaluation.all_phases import PhaseChoice
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.evaluation.targets import Target, juniors_of
from tandem_rlvr.models import model as models
from tandem_rlvr.models.model import Model
from tests.support.commands import write_lines


def solved(path, numbers):
    return write_lines(
        path, [{"question": f"{n} + 1?", "answer": f"add.\nget {n + 1}.\n#### {n + 1}"} for n in numbers]
    )


def stored(run, name):
    return read_problems(str(run.path / f"data/{name}.parquet"))


def planned(target, *flags):
    arguments = evaluate.parser_of_eval().parse_args(["all", *map(str, flags)])
    selection = PhaseChoice.of(target.recipe(), arguments).request(target, arguments, None).selection
    return [item.problem for item in Plan.make(selection, target.model).items]


def test_examples_reach_training_validation_and_evaluation_and_are_asked_in_none(start, tiny, tmp_path, capsys):
    files = {
        "TRAIN_FILES": solved(tmp_path / "t.jsonl", [*range(20), 0]),
        "VAL_FILES": solved(tmp_path / "v.jsonl", [1, 50]),
        "TEST_FILES": solved(tmp_path / "e.jsonl", [1, 55]),
        "KEEP_OVERLAP": 1,
    }
    run, _ = start(EXAMPLES=2, MAX_PROMPT=600, PPO_MAX_TOKEN=700, **files)
    shown, exam = run.description()["examples"], solved(tmp_path / "exam.jsonl", [0, 60])
    assert [message["content"][:6] for message in shown] == ["0 + 1?", "add.\n\n", "1 + 1?", "add.\n\n"]
    for problems, numbers in (
        (stored(run, "train"), range(2, 20)),
        (stored(run, "validation"), [50]),
        (planned(Target(tiny[0], run, 1)), [55]),
        (planned(Target(tiny[0], run, 1), "--benchmarks", exam), [60]),
        (planned(Target(tiny[0]), "--benchmarks", exam, "--examples-from", run.path), [60]),
    ):
        assert [(p.messages[:-1], p.question) for p in problems] == [(shown, f"{n} + 1?") for n in numbers]
    assert [len(problem.messages) for problem in planned(Target(tiny[0]), "--benchmarks", exam)] == [1, 1]
    check_environment("eval all")
    assert re.search("does not read .*EXAMPLES", capsys.readouterr().err)


def test_examples_that_cannot_be_had_or_do_not_fit_are_refused(start, tmp_path):
    with pytest.raises(TandemError, match="training problems have 0"):
        start(EXAMPLES=1)
    with pytest.raises(TandemError, match=r"over MAX_PROMPT=160 tokens with the \d+ of the examples"):
        start(EXAMPLES=2, TRAIN_FILES=solved(tmp_path / "t.jsonl", range(20)))


def test_odd_rows_of_both_files_are_refused_at_once_or_left_out(start, tmp_path):
    files = {
        name: solved(tmp_path / f"{name}.jsonl", range(first, first + 9))
        for name, first in (("TRAIN_FILES", 0), ("VAL_FILES", 9))
    }
    for file in files.values():
        file.write_text(file.read_text() + "{broken\n")
    with pytest.raises(TandemError, match=r"TRAIN_FILES.jsonl, line 10.*\n.*VAL_FILES.jsonl, line 10"):
        start(**files)
    main(["train", "tandem_grpo", "--drop-odd-rows"])
    assert start(DROP_ODD_ROWS=1, **files)[0].description()["data"]["train"]["problems"] == 9


def test_a_cpu_run_holds_out_few_problems_but_an_older_run_keeps_its_own(start, tmp_path):
    own = {"TRAIN_FILES": solved(tmp_path / "t.jsonl", range(1200)), "VAL_FILES": ""}
    assert len(stored(start(**own)[0], "validation")) == 32
    run, _ = start("tandem.most_held_out=1000", **own)
    description = run.description()
    for key in ("most_held_out", "examples", "drop_odd_rows", "export_dtype", "check_fit"):
        del description["settings"]["tandem"][key]
    write_json(run.description_file, description | {"format_version": 1})
    run.append_metrics({"step": 1})
    assert len(stored(start(**own)[0], "validation")) == 60


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """Branches by name. Every repository has the commits `old` and `new`."""
    branches = {"main": "old"}
    for commit, model in zip(("old", "new"), tiny, strict=True):
        shutil.copytree(model.folder, tmp_path / "hub" / commit)

    def download(name, revision, allow_patterns, local_files_only):
        folder = tmp_path / "hub" / branches.get(revision or "main", revision)
        return folder.resolve(strict=True)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(models.network, "answers", lambda url: True)
    return branches


def test_a_name_means_its_pin_unless_it_gives_a_revision(hub, monkeypatch):
    monkeypatch.setitem(models.PINNED_REVISIONS, "org/pinned", "new")
    found = [Model.find(name).identity() for name in ("org/pinned", "org/pinned@main", "org/other", "org/other@new")]
    assert [model["revision"] for model in found] == ["new", "old", "old", "new"]
    assert {model["name"] for model in found} == {"org/pinned", "org/other"}
    assert (Target.find("org/other").tag, Target.find("org/other@new").tag) == ("other", "other@new")
    for name, cause in (("org/other@nope", "other@nope is no local folder"), ("org/other@", "@ goes between")):
        with pytest.raises(TandemError, match=cause):
            Model.find(name)


def test_a_folder_may_have_an_at_sign_in_its_name(tiny, tmp_path):
    assert Model.find(str(shutil.copytree(tiny[0].folder, tmp_path / "me@lab"))).revision == tiny[0].revision


def test_a_run_keeps_its_commit_when_the_branch_moves(start, hub):
    run, _ = start(POLICY_MODEL="org/model", JUNIOR_MODEL="org/model@main")
    run.append_metrics({"step": 1})
    hub["main"] = "new"
    assert juniors_of(run)[0].revision == "old"
    assert (
        start(POLICY_MODEL="org/model", JUNIOR_MODEL="org/model@old")[0].description()["models"]["senior"]["revision"]
        == "old"
    )
    run.append_metrics({"step": 1})
    with pytest.raises(TandemError, match="the senior's weights: was old, now new"):
        start(POLICY_MODEL="org/model@new", JUNIOR_MODEL="org/model@old")
