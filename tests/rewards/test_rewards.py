import ast
import asyncio
from statistics import fmean

import pytest

from tandem_rlvr import read_problems
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.rewards import reward as rewards
from tests.support.commands import write_lines
from tests.support.episodes import Letters, examples_in, response

RIGHT, WRONG, UNBOXED = r"\boxed{1}", r"\boxed{8}", "1"


def grade(reward, written, judges=False):
    return asyncio.run(rewards.Reward.load(rewards.located(reward), judges)(written))


def own(tmp_path, returned):
    (tmp_path / "own.py").write_text(
        f"def reward(data_source, solution_str, ground_truth, extra_info):\n    return {returned}"
    )
    return f"{tmp_path}/own.py:reward"


def test_the_format_reward_pays_for_any_box():
    found = [grade("format", response(text)) for text in (RIGHT, WRONG, UNBOXED, r"\boxed{1")]
    assert [(each.reward, each.correct) for each in found] == [(1, 1), (1, 0), (0, 0), (0, 0)]


def test_the_random_reward_is_a_fair_coin_that_follows_the_seed_alone():
    right, wrong = (
        [grade("random", response(text, seed=seed)).reward for seed in range(1000)] for text in (RIGHT, WRONG)
    )
    assert right == wrong and fmean(right) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("through_parquet", [False, True])
def test_a_reward_gets_the_rows_other_columns_and_the_authors(tmp_path, through_parquet):
    rows = [
        {"question": "q", "answer": "1.10", "solution": "s", "level": 3, "tags": [0.5, "7"], "seed": None},
        {"question": "r", "answer": 2, "level": "hard", "extra_info": {"index": 9, "unit": "m"}},
    ]
    problems = read_problems(write_lines(tmp_path / "a.jsonl", rows))
    if through_parquet:
        write_parquet(tmp_path / "a.parquet", problems)
        problems = read_problems(tmp_path / "a.parquet")
    assert problems[1].columns == {"level": "hard", "unit": "m"}
    written = response("abc", [1, 0, 0], problem=problems[0], seed=5, tokenizer=Letters())
    written.token_ids = list(b"abc")
    seen = grade(own(tmp_path, '{"score": 0, "seen": repr(extra_info)}'), written).parts["seen"]
    columns = {"solution": "s", "level": 3, "tags": [0.5, "7"], "seed": None}
    assert ast.literal_eval(seen) == columns | {
        "columns": columns,
        "index": 0,
        "question": "q",
        "reference": "s",
        "seed": 5,
        "senior_mask": [1, 0, 0],
        "authors": ["senior", "junior", "junior"],
        "turns": [{"author": "senior", "text": "a"}, {"author": "junior", "text": "bc"}],
    }


@pytest.mark.parametrize(
    ("returned", "judges", "correct"),
    [
        ("0", False, True),
        ("0", True, False),
        ("1", True, True),
        ("0.9", True, False),
        ("dict(score=2, acc=0)", False, False),
        ("dict(score=0, correct=True)", True, True),
    ],
)
def test_who_says_whether_an_answer_is_right(tmp_path, returned, judges, correct):
    assert grade(own(tmp_path, returned), response(RIGHT), judges).correct is correct


def test_the_reward_in_the_docs_works(tmp_path):
    (tmp_path / "own.py").write_text(examples_in("EXTENDING.md")[2])
    assert grade(f"{tmp_path}/own.py:reward", response("so 1")).all_parts == {"correct": 1, "brief": 1}


def test_a_failing_reward_is_named_with_its_line(tmp_path):
    with pytest.raises(TandemError, match=r"failed on s/0: KeyError: 'level' \(own.py, line 2\)"):
        grade(own(tmp_path, 'extra_info["level"]'), response())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "own.py was not found"),
        ("def reward(:", "does not load: SyntaxError"),
        ("import nowhere_to_be_found", "does not load: ModuleNotFoundError"),
        ("def other(**arguments): ...", "has no function reward"),
        ("def reward(text, gold): ...", "must take the arguments data_source, solution_str"),
    ],
)
def test_a_faulty_reward_file_is_named_before_anything_starts(tmp_path, source, message):
    if source:
        (tmp_path / "own.py").write_text(source)
    with pytest.raises(TandemError, match=message):
        rewards.Reward.load(rewards.located(f"{tmp_path}/own.py:reward"))
