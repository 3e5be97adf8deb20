"""The recipe of docs/EXTENDING.md, in a file outside the checkout, on two ranks and with a reward that also judges."""

import shutil
from types import SimpleNamespace

import pytest

from tandem_rlvr.core.files import read_json
from tandem_rlvr.runs.folder import RunFolder
from tests.support import reference
from tests.support.commands import BIN, read_lines, run, succeed, write_lines
from tests.support.episodes import examples_in
from tests.support.training import FLOAT32, tiny_settings

pytestmark = pytest.mark.stack
REWARD = """
def reward(data_source, solution_str, ground_truth, extra_info):
    fits = len(solution_str) % extra_info["period"] == 0
    return {"score": float(fits), "turns": len(extra_info["turns"])}
"""


@pytest.fixture(scope="module")
def own(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "second_try.py").write_text(examples_in("EXTENDING.md")[0])
    (folder / "own.py").write_text(REWARD)
    rows = [{"problem": f"{n}?", "answer": "none", "period": 1 + n % 3} for n in range(36)]
    files = {
        "TRAIN_FILES": write_lines(folder / "t.jsonl", rows[:24]),
        "VAL_FILES": write_lines(folder / "v.jsonl", rows[24:30]),
        "TEST_FILES": write_lines(folder / "e.jsonl", rows[30:]),
    }
    changes = {"REWARD": "own.py:reward", "VAL_REWARD": 1, "MAX_PROMPT": 300, "TRAIN_GPUS": 2, "JUNIOR_MODEL": ""}
    settings = tiny_settings(folder, tiny, **files, **changes, ROLLOUT_N=5)
    dumps = ["trainer.validation_data_dir=validation", "trainer.rollout_data_dir=dumped"]
    printed = succeed(BIN / "tandem", "train", "second_try.py", *FLOAT32, *dumps, cwd=folder, **settings)
    return SimpleNamespace(folder=folder, run=RunFolder(settings["CKPT_DIR"]), printed=printed)


def test_groups_of_any_size_give_the_weights_of_the_formulas(own, tiny):
    steps = [read_lines(own.run.rollouts_file(step)) for step in (1, 2, 3)]
    assert len({len(records) for records in steps}) > 1
    assert reference.relative_error(tiny[0], own.run, 3) < 0.01
    for records in steps:
        assert [r["advantage"] for r in records] == pytest.approx(reference.advantages(records).tolist(), abs=1e-5)


def test_records_and_metrics_tell_what_the_recipe_did(own):
    for row in own.run.metrics():
        records = read_lines(own.run.rollouts_file(row["step"]))
        by_id, tries = {record["id"]: record for record in records}, [r for r in records if r["role"] == "revise"]
        assert row["second_try/second_tries"] == len(tries) > 0
        assert all(by_id[r["parent"]]["reward"] == 0 and r["group"] == f"{r['problem_id']}/second" for r in tries)
        assert all(record["reward_parts"] == {"turns": 1, "correct": record["reward"]} for record in records)
        assert row["reward_parts/correct"] == pytest.approx(row["critic/score/mean"])
        assert len(read_lines(own.folder / f"dumped/{row['step']}.jsonl")) == len(records)


def test_the_users_reward_judges_validation(own):
    samples, row = read_lines(own.folder / "validation/3.jsonl"), own.run.metrics()[-1]
    assert row["val-core/macro_avg/acc/pass@1"] == pytest.approx(sum(each["score"] for each in samples) / 24)
    assert 0 < row["val-aux/reward"] < 1


@pytest.mark.full
def test_it_judges_evaluation_too_and_regrading_does_not_swap_it_in_silence(own, tiny, tmp_path):
    out = tmp_path / "handoff.json"
    printed = succeed(
        BIN / "tandem", "eval", "handoff", "--senior", own.run.path, "--junior", tiny[1].name, "--out", out
    )
    result = read_json(out)
    for gen in result["gens"]:
        assert gen["correct"] == [len(text) % (1 + gen["idx"] % 3) == 0 for text in gen["texts"]]
    assert "mean reward" in printed and max(parts["turns"] for parts in result["gens"][0]["reward_parts"]) > 1
    assert "judged by the reward" in run(BIN / "tandem", "eval", "regrade", out).stderr
    moved = shutil.copy(own.folder / "own.py", tmp_path)
    succeed(BIN / "tandem", "eval", "regrade", out, VAL_REWARD=f"{moved}:reward")
    assert read_json(out)["gens"] == result["gens"]
