"""train/coverrl.sh and train/ttrl.sh on real verl and vLLM, against the specification written out plainly."""

import re
import shutil
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import takewhile
from operator import eq
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

import tandem_rlvr as tr
from tandem_rlvr.core.files import read_json
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.miniature import task
from tests.support import reference
from tests.support.commands import BIN, read_lines, run, succeed, write_lines
from tests.support.launches import Launch
from tests.support.training import FLOAT32, train

pytestmark = pytest.mark.stack
STEPS, ROWS, KL = 3, 48, 0.05
SMALL = ("recipe.verifications=4", "recipe.revisions=2")


def variables(folder, model, answer=lambda problem: problem.answer, **changes):
    def file(split, count):
        write_parquet(
            path := folder / f"{split}.parquet", [replace(p, answer=answer(p)) for p in task.problems(split)[:count]]
        )
        return path

    files = {"TRAIN_FILES": file("train", 48), "VAL_FILES": file("validation", 8)}
    sizes = {"TRAIN_BATCH": 8, "MINI_BATCH_ROWS": ROWS, "ROLLOUT_N": 12, "MAX_PROMPT": 160, "MAX_RESPONSE": 32}
    length = {"TOTAL_STEPS": STEPS, "SAVE_FREQ": 1, "TEST_FREQ": 3, "VAL_AT_START": 0, "LR": 1e-3, "KL_COEF": KL}
    return {"PROFILE": "cpu", "CKPT_DIR": folder / "run", "BASE_MODEL": model} | files | sizes | length | changes


@pytest.fixture(scope="module")
def covered(novice, tmp_path_factory):
    folder, printed = train(variables(tmp_path_factory.mktemp("covered"), novice), *SMALL, arm="coverrl")
    return SimpleNamespace(run=folder, printed=printed)


def answer_of(record):
    """Boxes that stand side by side are one answer."""
    last = (re.findall(r"(?:\\boxed\{\d+\}\s*)+", record["text"]) or [""])[-1]
    return frozenset(re.findall(r"\d+", last)) or None


def specified(records, verifies):
    """The group and the reward of each response to one problem that is trained on, by its id, from the texts alone."""
    solutions = [each for each in records if each["role"] == "solve"]
    votes = Counter(filter(None, map(answer_of, solutions)))
    label = max(votes, key=votes.get, default="none")

    def scored(some, group):
        return {each["id"]: (group, bool(answer_of(each)) + (answer_of(each) == label)) for each in some}

    def children(parent):
        return [each for each in records if each["parent"] == parent["id"]]

    def verdict(each):
        stated = re.search(r"Therefore, the answer is (correct|wrong)\.\s*\Z", each["text"])
        judgements = re.findall(r"the answer is (correct|wrong)", each["text"])
        return bool(stated), judgements[-1] == "correct" if judgements else not re.search(
            "(?i)wrong|incorrect", each["text"]
        )

    found = scored(solutions[: len(solutions) // 2], "solve")
    agreeing, others = ([each for each in solutions if (answer_of(each) == label) == side] for side in (True, False))
    if not (verifies and others and (m := min(4, len(agreeing)) // 2 * 2)):
        return found
    positives = [child for each in agreeing[:m] for child in children(each)]
    if sum(verdict(each)[1] for each in positives) <= m / 2:
        assert len(records) == len(solutions) + m
        return {}
    negatives = children(min(others, key=lambda each: votes[answer_of(each)] or 99))
    assert len(positives) == len(negatives) == m
    for some, target in ((positives, True), (negatives, False)):
        for each in some:
            found[each["id"]] = (target, verdict(each)[0] + (verdict(each)[1] == target))
            assert len(children(each)) == 2 * (verdict(each) == (True, False))
            found |= scored(children(each), each["id"])
    return found


def require_as_specified(folder, model, verifies=True):
    roles = Counter()
    for step in range(1, STEPS + 1):
        by_problem = defaultdict(list)
        for record in read_lines(folder.rollouts_file(step)):
            by_problem[record["problem_id"]].append(record)
        for records in by_problem.values():
            expected, trained = specified(records, verifies), [each for each in records if each["group"]]
            assert {each["id"]: each["reward"] for each in trained} == {key: pair[1] for key, pair in expected.items()}
            pairs = {(each["group"], expected[each["id"]][0]) for each in trained}
            assert len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})
            roles.update([each["role"] for each in trained] or ["filtered"])
    assert roles.keys() == ({"solve", "verify", "revise", "filtered"} if verifies else {"solve"})
    options = {"kl_coef": KL, "rows": ROWS, "clip_above": 0.28 if verifies else 0.2}
    assert reference.relative_error(Model.find(str(model)), folder, STEPS, **options) < 0.01


def same_weights(one, other):
    first, second = (load_file(each.weights(STEPS) / "model.safetensors") for each in (one, other))
    return all(first[name].equal(second[name]) for name in first)


def in_whole_blocks(records):
    """The share of the chats so far that a cache of 32-token blocks can hold."""
    chats = {each["id"]: each["prompt_ids"] + each["token_ids"] for each in records}
    turns = [(each, chats[each["parent"]]) for each in records if each["parent"]]
    shared = (sum(takewhile(bool, map(eq, each["prompt_ids"], chat[:-1]))) for each, chat in turns)
    return sum(tokens // 32 * 32 for tokens in shared) / sum(len(chat) for _, chat in turns)


def test_coverrl_gives_the_weights_of_its_specification(covered, novice):
    require_as_specified(covered.run, novice)


def test_a_step_shows_and_logs_what_the_recipe_did(covered):
    assert re.search(r"majority 0\.\d\d  label right \S+  filtered \S+  then right \S+  verdicts", covered.printed)
    for row in covered.run.metrics():
        trained = reference.trained_records(covered.run, row["step"])
        assert row["coverrl/verify/rows"] == sum(each["role"] == "verify" for each in trained)
        assert (
            row["tandem/chat_cache_hit_rate"] >= in_whole_blocks(read_lines(covered.run.rollouts_file(row["step"]))) > 0
        )
    assert "role verify, verdict " in succeed(BIN / "tandem", "show", covered.run.path, "--limit", "0")


def test_run_all_gives_first_and_final_accuracy(covered, tmp_path):
    printed = succeed("bash", "eval/run_all.sh", MODEL=covered.run.path, RESULTS_ROOT=tmp_path, TAG="it")
    assert sorted(path.name for path in (tmp_path / "it").glob("*.json")) == ["refine.json", "solo.json"]
    result, frame = read_json(tmp_path / "it/refine.json"), tr.read_result(tmp_path / "it/refine.json")
    assert (result["n"], result["sampling"]["temperature"], result["sampling"]["top_p"]) == (16, 0.6, 0.95)
    chains = frame.groupby(["idx", "sample_idx"])["correct"]
    assert [each["pass@1"] for each in result["metrics"]["by_round"]] == [chains.first().mean(), chains.last().mean()]
    assert "first accuracy" in printed and 0 < sum(result["metrics"]["transitions"].values()) < 8 * 16


@pytest.mark.full
def test_two_ranks_give_the_weights_of_the_specification_too(novice, tmp_path):
    require_as_specified(train(variables(tmp_path, novice, TRAIN_GPUS=2), *SMALL, arm="coverrl")[0], novice)


@pytest.mark.full
def test_scrambled_answers_give_the_same_weights(covered, novice, tmp_path):
    folder, _ = train(variables(tmp_path, novice, lambda problem: str(problem.index % 7)), *SMALL, arm="coverrl")
    assert same_weights(folder, covered.run)
    assert len({tuple(tr.read_metrics(each.path)["reward_parts/correct"]) for each in (folder, covered.run)}) == 2


@pytest.mark.full
def test_so_do_none_in_a_run_that_is_killed_and_resumed(covered, novice, tmp_path):
    bare = variables(tmp_path, novice, lambda problem: "")
    with Launch(bare, *SMALL, arm="coverrl") as launch:
        launch.wait_until(launch.run.saved_steps)
        launch.launcher.kill()
        launch.ending()
    folder, printed = train(bare, *SMALL, arm="coverrl")
    assert "Resuming after step" in printed and same_weights(folder, covered.run)
    assert "where there is no answer" in printed and "(the last)" in printed and folder.best_step() == STEPS


@pytest.mark.full
def test_ttrl_with_a_junior_trains_the_seniors_tokens_alone(novice, tmp_path):
    folder, _ = train(variables(tmp_path, novice, JUNIOR_MODEL=novice, SCHEDULE="word"), arm="ttrl")
    require_as_specified(folder, novice, verifies=False)
    assert 0.3 < folder.metrics()[-1]["actor/tandem_senior_token_frac"] < 0.7


@pytest.mark.full
def test_a_fault_that_persists_stops_the_run_with_its_cause(novice, tmp_path):
    short = variables(tmp_path, novice, MAX_PROMPT=8, MAX_GEN_BATCHES=99)  # the problem fits, and no chat does
    ended = run("bash", "train/coverrl.sh", *FLOAT32, *SMALL, "tandem.max_troubled_steps=2", **short)
    assert ended.returncode and "outgrow MAX_PROMPT" in ended.stderr and "2 such steps in a row" in ended.stderr


@pytest.mark.full
def test_refine_takes_a_verifier_with_another_tokenizer_and_resumes(novice, tiny, tmp_path):
    file, out = variables(tmp_path, novice)["VAL_FILES"], tmp_path / "refine.json"
    command = [sys.executable, "eval/refine.py", "--model", tiny[0].name, "--verifier", novice, "--protocol", "stv"]
    command += ["--rounds", 3, "--benchmarks", file, "--n", 4, "--max-tokens", 12, "--out", out]
    succeed(*command)
    whole = read_json(shutil.move(out, tmp_path / "whole.json"))
    saved = [{"idx": 0, "sample_idx": n, "chain": chain} for n, chain in enumerate(whole["gens"][1]["chains"])]
    write_lines(tmp_path / "refine.partial.jsonl", [whole["settings"], *saved])
    assert "resuming with 4 of 32" in succeed(*command)
    resumed = read_json(out)
    assert resumed["gens"][0]["chains"] == whole["gens"][1]["chains"] and len(resumed["metrics"]["by_round"]) == 3
    assert all(each["verification"] is not None for gen in resumed["gens"] for chain in gen["chains"] for each in chain)
