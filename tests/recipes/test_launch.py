"""What ttrl and coverrl are given: their settings, and problems without answers."""

import json

import openpyxl
import pandas as pd
import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.recipes import miniature
from tandem_rlvr.runs.folder import AGREEMENT, RunFolder
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.backend.batch import Batch
from tandem_rlvr.training.config.checks import check_settings
from tests.support.commands import write_lines
from tests.support.episodes import row

QUESTIONS = ["What is 1,000 + 2; roughly?", "question", "Two\nlines"]


@pytest.mark.parametrize(("name", "n", "clip"), [("ttrl", 64, 0.2), ("coverrl", 32, 0.28)])
def test_a_gpu_gets_the_papers_settings(dry_run, name, n, clip):
    settings = dry_run(name, PROFILE="two-gpu", HF_HUB_OFFLINE=1)
    data, actor = settings.data, settings.actor
    assert (settings.model.path, settings.tandem.thinking, data.train_files) == (
        "Qwen/Qwen3-1.7B-Base",
        True,
        "math_train",
    )
    assert (data.train_batch_size, settings.rollout.n, settings.tandem.mini_batch_rows) == (64, n, 256)
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.kl_loss_coef, actor.optim.lr) == (0.2, clip, 0.001, 5e-7)
    assert (data.max_prompt_length, data.max_response_length, settings.rollout.temperature) == (8192, 2048, 1)
    assert settings.team is None and settings.trainer.total_training_steps == 234


def test_what_the_user_names_displaces_the_defaults_that_went_with_it(resolved):
    settings = resolved("coverrl", PROFILE="one-gpu", BASE_MODEL="other", MINI_BATCH=4)
    assert (settings.tandem.thinking, settings.tandem.mini_batch_rows, settings.team) == (False, None, None)


@pytest.mark.parametrize("named", [{}, {"BASE_MODEL": "a/b"}, {"TRAIN_FILES": "own.csv"}, {"JUNIOR_MODEL": "a/b"}])
def test_a_cpu_gets_the_miniature_unless_something_is_named_that_it_cannot_go_with(resolved, named):
    settings = resolved("ttrl", **named)
    assert ("miniature" in settings.model.path, settings.data.max_response_length == 32) == (not named, not named)
    assert bool(settings.team) == ("JUNIOR_MODEL" in named)


def test_a_dry_run_does_not_build_the_miniature(dry_run):
    settings = dry_run("ttrl", PROFILE="cpu", JUNIOR_MODEL=miniature.folder() / "model")
    assert settings.team.junior == settings.model.path and not miniature.folder().exists()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("recipe.revisions=1", "recipe.revisions cannot be 1: it should be greater than or equal to 2"),
        ("recipe.verifications=5", "multiple of 2"),
        ("recipe.negative=rare", "'rarest' or 'random'"),
        ("recipe.filter=0", "recipe.filter cannot be 0: it should be a valid boolean"),
        ("recipe.verify_prompt=Check", "both closing sentences"),
        ("recipe.trained_solutions=99", "from 2 to all of them"),
        ("actor_rollout_ref.rollout.n=3", "Raise ROLLOUT_N"),
        ("tandem.label_free=false", "cannot be changed"),
        ("reward.custom_reward_function.name=random_reward", "REWARD would have no effect"),
    ],
)
def test_bad_settings_are_refused(resolved, given, cause):
    with pytest.raises(TandemError, match=cause):
        check_settings(resolved("coverrl", given), recipe := find_recipe("coverrl"), recipe.defaults_for("cpu", {}))


def test_mini_batches_of_rows_are_even_whole_groups(resolved):
    groups = {str(n): [row() for _ in range(size)] for n, size in enumerate([8, 2, 2, 8, 4, 2, 8, 4])}
    batch = Batch(groups, resolved("coverrl", MINI_BATCH_ROWS=16), 2)
    assert [len(set(keys) - batch.padding) for keys in batch.mini_batches] == [12, 14, 12]


def workbook(path):
    book = openpyxl.Workbook()
    for cells in (["My problems"], [], ["id", "Problem"], *enumerate(QUESTIONS)):
        book.active.append(cells)
    book.save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.jsonl", lambda path: write_lines(path, [{"question": each} for each in QUESTIONS])),
        ("a.json", lambda path: path.write_text(json.dumps({"problem": QUESTIONS}))),
        ("a.csv", lambda path: pd.DataFrame({"problem": QUESTIONS}).to_csv(path, index=False, encoding="utf-8-sig")),
        ("b.csv", lambda path: pd.DataFrame({"problem": QUESTIONS}).to_csv(path, sep=";")),
        ("a.tsv", lambda path: pd.DataFrame({"problem": QUESTIONS, "answer": ""}).to_csv(path, sep="\t")),
        ("a.parquet", lambda path: pd.DataFrame({"prompt": QUESTIONS}).to_parquet(path)),
        ("a.xlsx", workbook),
    ],
)
def test_a_file_without_answers_is_read_for_these_recipes_alone(tmp_path, name, save):
    save(tmp_path / name)
    problems = read_problems(str(tmp_path / name), answers_optional=True)
    assert [(each.question, each.answer) for each in problems] == [(question, "") for question in QUESTIONS]
    with pytest.raises(TandemError, match="answer"):
        read_problems(str(tmp_path / name))


def test_a_fence_around_a_lone_column_is_not_taken_for_a_problem(tmp_path):
    (tmp_path / "a.csv").write_text("```csv\nproblem\n1 + 1?\n```\n")
    with pytest.raises(TandemError, match="line 4: its problem is '```'"):
        read_problems(str(tmp_path / "a.csv"), answers_optional=True)


def test_no_fault_of_an_answer_costs_its_problem(tmp_path, capsys):
    answers = ["4", "", "TBD", ["1", "2"], {"odd": 1}]
    file = write_lines(tmp_path / "a.jsonl", [{"problem": f"{n}?", "answer": each} for n, each in enumerate(answers)])
    assert [each.answer for each in read_problems(str(file), answers_optional=True)] == ["4", "", "", "", ""]
    assert "in doubt (left out, and their problems kept): line 4, line 5" in capsys.readouterr().err


def test_a_launch_counts_the_answers_and_refuses_what_cannot_be_voted_on(start, tmp_path, capsys):
    bare = write_lines(tmp_path / "bare.jsonl", [{"problem": f"{n}?"} for n in range(40)])
    usual = {"arm": "ttrl", "REWARD": "", "JUNIOR_MODEL": "", "VAL_FILES": ""}
    run, _ = start(TRAIN_FILES=bare, **usual)
    assert "(38 problems, 0 with an answer)" in capsys.readouterr().out
    assert len(read_problems(str(run.problems_file("validation")), answers_optional=True)) == 2
    code = write_lines(
        tmp_path / "code.jsonl", [{"problem": f"{n}?", "test_list": ["assert f() == 1"]} for n in range(9)]
    )
    with pytest.raises(TandemError, match=r"takes only math problems, and .*line 1, is a code one"):
        start(TRAIN_FILES=code, **usual | {"MAX_PROMPT": 400})


def test_without_answers_the_last_save_is_the_best_and_evaluation_asks_for_benchmarks(start, tiny, tmp_path):
    unanswered = write_lines(tmp_path / "unanswered.jsonl", [{"problem": "1 + 1?"}])
    run, _ = start(arm="ttrl", REWARD="", VAL_FILES=unanswered, TEST_FILES="")
    for step, agreement in ((1, 0.9), (2, 0.4)):
        run.append_metrics({"step": step, AGREEMENT: agreement})
        run.weights(step).mkdir(parents=True)
        (run.weights(step) / "weights").touch()
        run.finish_saves()
    assert RunFolder(run.path).best_step() == 2
    with pytest.raises(TandemError, match="no answers to score by"):
        Target(tiny[0], run, 2).default_benchmarks()
