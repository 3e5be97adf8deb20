"""A real run and evaluation of a model that is right half the time, until far too high a rate breaks it."""

import re
from statistics import fmean
from types import SimpleNamespace

import pytest

from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import SCORE_PREFIX, RunFolder
from tests.support.commands import read_lines, run, succeed, write_lines
from tests.support.guesser import guesser
from tests.support.training import FLOAT32, tiny_settings

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's folder, with files that are named like packages."""
    folder = tmp_path_factory.mktemp("project")
    for package in ("h2", "psutil"):
        (folder / f"{package}.py").write_text("raise SystemExit('a file of the launch folder was imported')")
    for name, first, golds in (("train", 10, [7] * 8), ("val", 20, [r"\frac{14}{2}"] * 6 + [9] * 2)):
        rows = [{"problem": f"{n} + {n}?", "answer": gold} for n, gold in enumerate(golds, first)]
        write_lines(folder / f"{name}_golds.jsonl", rows)
    return SimpleNamespace(folder=folder, model=guesser(folder / "model"))


def launch(project, name, **changes):
    settings = tiny_settings(project.folder, [project.model] * 2, CKPT_DIR=project.folder / name, REWARD="math")
    del settings["VAL_AT_START"]
    settings["ENGINE"] = "paired"  # the default, which most other runs of paragraphs leave for the relay
    settings |= {"TRAIN_FILES": "train_golds.jsonl", "VAL_FILES": "val_golds.jsonl", "TOTAL_STEPS": 2} | changes
    command = "bash", CHECKOUT / "train/tandem_grpo.sh", *FLOAT32
    return RunFolder(settings["CKPT_DIR"]), run(*command, cwd=project.folder, **settings)


@pytest.fixture(scope="module")
def broken(project):
    folder, result = launch(project, "run", LR=10)  # at 1e3 its activations may overflow, which stops the run instead
    assert result.returncode == 0, result.stdout + result.stderr
    return SimpleNamespace(run=folder, printed=result.stdout)


def test_right_answers_are_paid_in_training_and_counted_in_validation(broken):
    rollouts = read_lines(broken.run.rollouts_file(1))
    assert {(record["text"].endswith("{7}"), record["reward"]) for record in rollouts} == {(True, 1), (False, 0)}
    before = broken.run.metrics()[0]
    assert before["step"] == 0 and 0.15 < before[f"{SCORE_PREFIX}1"] < before[f"{SCORE_PREFIX}4"] <= 6 / 8


def test_a_collapse_is_announced_and_its_best_step_is_not_praised(broken):
    during, _, summary = broken.printed.partition("Results are in")
    assert "may have collapsed" in during and "may have collapsed" in summary
    assert "the best step means nothing" in summary


@pytest.mark.full
def test_weights_that_are_not_finite_stop_the_run_unsaved(project):
    folder, result = launch(project, "overflow", LR=3e37, SAVE_FREQ=1)
    assert result.returncode and "A weight is not finite" in result.stderr
    assert folder.exported_steps() == []


def test_right_answers_are_counted_in_every_phase_with_a_junior_that_names_a_token_otherwise(project):
    junior = guesser(project.folder / "junior", spare_token="<|other|>")
    settings = {"MODEL": project.model.name, "JUNIOR": junior.name, "BENCHMARKS": "val_golds.jsonl", "MAX_TOKENS": 40}
    command = "bash", CHECKOUT / "eval/run_all.sh", "--allow-vocab-mismatch"
    printed = succeed(*command, cwd=project.folder, RESULTS_ROOT=project.folder / "results", **settings)
    solo, handoff, legibility = (
        read_json(project.folder / f"results/model/{phase}.json") for phase in ("solo", "handoff", "legibility")
    )
    for result in (solo, handoff):
        right = [text.endswith("{7}") and gen["gold"] != "9" for gen in result["gens"] for text in gen["texts"]]
        assert right == [verdict for gen in result["gens"] for verdict in gen["correct"]]
        assert 0.15 < result["metrics"]["macro"]["pass@1"] == pytest.approx(fmean(right))
    parts = handoff["authorship"]["macro"]
    assert parts["handoffs_per_chain"] == pytest.approx(2, abs=0.2) and 0.3 < parts["junior_share"] < 0.6
    assert re.search("junior's share +handoffs a chain", printed) and "nearly a solo" not in printed
    assert legibility["n_scored"] == 64


@pytest.mark.full
def test_a_wrong_reward_and_a_curriculum_resume_to_the_same_run(project):
    changes = {"REWARD": "wrong", "CURRICULUM": 1, "TOTAL_STEPS": 6, "SAVE_FREQ": 3, "TEST_FREQ": 3, "LR": 3e-4}
    whole, _ = launch(project, "whole", **changes)
    launch(project, "cut", **changes | {"TOTAL_STEPS": 3})
    resumed, result = launch(project, "cut", **changes)
    assert "Resuming after step 3" in result.stdout, result.stdout + result.stderr
    records = [[record for step in range(1, 7) for record in run.records(step)] for run in (whole, resumed)]
    assert records[0] == records[1]
    assert whole.sampler_state(6).read_text() == resumed.sampler_state(6).read_text()
    assert {(each["text"][-3:], each["reward"]) for each in records[0]} >= {("{7}", 0), ("{8}", 1)}
    assert not any(each["reward"] and each["reward_parts"]["correct"] for each in records[0])
    scores = {row["step"]: row[f"{SCORE_PREFIX}1"] for row in resumed.metrics() if f"{SCORE_PREFIX}1" in row}
    assert scores.keys() == {0, 3, 6} and scores[6] < scores[0]
    assert result.stdout.count("validation:") == 1
