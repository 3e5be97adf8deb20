"""train/stv.sh and train/vil.sh on real verl and vLLM, against the specification written out plainly."""

import re
from collections import defaultdict
from functools import partial
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch

import tandem_rlvr as tr
from tandem_rlvr.core.files import read_journal, read_json
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.miniature import task
from tandem_rlvr.recipes.stv.dialogue import Privileged
from tests.support import reference, renamed
from tests.support.commands import BIN, read_lines, succeed
from tests.support.launches import Launch
from tests.support.training import train

pytestmark = pytest.mark.stack
STEPS, TOP_K, KL = 3, 5, 0.05
SMALL = ("recipe.bin_samples=4", "recipe.hard_below=0.6", "recipe.attempts=4")
STV = (*SMALL, f"tandem.distill_top_k={TOP_K}")
UNSCALED = {"clip_above": 0.35, "gains": partial(reference.advantages, scaled=False)}


@pytest.fixture(scope="module")
def apprentice(novice, tmp_path_factory):
    from tandem_rlvr.recipes.miniature.verifier import teach_verifier

    teach_verifier(novice, folder := tmp_path_factory.mktemp("apprentice"), updates=40)
    return folder


@pytest.fixture(scope="module")
def variables(novice, tmp_path_factory):
    files = tmp_path_factory.mktemp("chains")
    for split, count in (("train", 40), ("validation", 8)):
        solved = [
            tr.Problem(**vars(p) | {"reference": f"not 0 = 0 = {p.answer}"}) for p in task.problems(split)[:count]
        ]
        write_parquet(files / f"{split}.parquet", solved)
    shared = {"TRAIN_FILES": files / "train.parquet", "VAL_FILES": files / "validation.parquet", "BASE_MODEL": novice}
    shared |= {"TRAIN_BATCH": 6, "ROLLOUT_N": 4, "MAX_PROMPT": 96, "MAX_RESPONSE": 32, "PPO_MAX_TOKEN": 400}
    shared |= {"PROFILE": "cpu", "TOTAL_STEPS": STEPS, "SAVE_FREQ": 1, "TEST_FREQ": STEPS, "LR": 1e-3}
    shared |= {"VAL_AT_START": 0}
    return lambda folder, **changes: shared | {"CKPT_DIR": folder / "run"} | changes


@pytest.fixture(scope="module")
def verified(variables, apprentice, tmp_path_factory):
    folder, printed = train(variables(tmp_path_factory.mktemp("stv"), POLICY_MODEL=apprentice), *STV, arm="stv")
    return SimpleNamespace(run=folder, printed=printed)


def distilled(model, start, records, a=0.5):
    losses = [
        reference.divergence(
            reference.logits(model, each, 1),
            reference.logits(start, each | {"prompt_ids": each["teacher_prompt_ids"]}, 1),
            TOP_K,
            a,
        ).sum()
        for each in records
        if "teacher_prompt_ids" in each
    ]
    return sum(losses) / sum(len(each["token_ids"]) for each in records)


def kept_near(model, start, records):
    """Whatever its value, the KL term has the gradient of half the squared gap."""
    gaps = [reference.logprobs(model, each, 1) - reference.logprobs(start, each, 1).detach() for each in records]
    return KL * torch.cat(gaps).square().mean() / 2


def error(model, run, **options):
    return reference.relative_error(Model.find(str(model)), run, STEPS, **UNSCALED | options)


def test_stv_gives_the_weights_of_its_specification_from_a_teacher_that_never_changes(verified, apprentice):
    assert error(apprentice, verified.run, term=distilled) < 0.01
    assert error(apprentice, verified.run, term=partial(distilled, a=1)) > 0.05
    start, first = oracle.load(Model.find(str(apprentice))), reference.trained_records(verified.run, 1)
    assert verified.run.metrics()[0]["stv/distill_loss"] == pytest.approx(distilled(start, start, first).item(), 1e-3)
    assert min(row["tandem/mixed_group_frac"] for row in verified.run.metrics()) < 1  # equal groups were taught too


def test_the_reference_reaches_the_teacher_and_never_the_student(verified, apprentice):
    rows = {each.id: each for each in tr.read_problems(verified.run.problems_file("train", built=True))}
    decode = Model.find(str(apprentice)).tokenizer.decode
    for record in read_lines(verified.run.rollouts_file(1)):
        row, student, teacher = (
            rows[record["problem_id"]],
            *map(decode, (record["prompt_ids"], record["teacher_prompt_ids"])),
        )
        truth = Privileged.if_right if row.answer == "CORRECT" else Privileged.if_wrong
        assert f" 0 = 0 = {row.columns['gold']}{truth}" in teacher and "0 = 0 =" not in student and truth not in student
        verdicts = re.findall(r"(?m)^VERDICT: (CORRECT|INCORRECT)", record["text"])  # a sample may give a second
        has_feedback = bool(record["text"].partition("FEEDBACK:")[2].strip())
        assert record["reward"] == (verdicts[-1:] == [row.answer] and has_feedback)


def test_a_verifier_is_chosen_by_its_first_verdict_and_can_be_read(verified):
    assert verified.run.best()["metric"].endswith("pass@1") and "distilled 0." in verified.printed
    assert read_json(verified.run.built_file)["references from the file"] > 6
    assert "gold: INCORRECT" in succeed(BIN / "tandem", "show", verified.run.path, "--limit", "0")


@pytest.mark.full
def test_run_all_sets_a_verifier_on_its_generator_by_bin(verified, novice, tmp_path):
    succeed("bash", "eval/run_all.sh", MODEL=verified.run.path, RESULTS_ROOT=tmp_path, TAG="it", N=4, REFINE_ROUNDS=3)
    (result,) = map(read_json, (tmp_path / "it").glob("*.json"))
    assert (result["model"], result["verifier"]) == (str(novice), str(verified.run.weights(STEPS)))
    assert {"hardest"} <= result["metrics"]["by_benchmark"].keys() <= {"hardest", "hard"}


@pytest.mark.full
def test_two_ranks_give_those_weights_too_though_some_teachers_prompts_are_too_long(
    variables, apprentice, verified, tmp_path
):
    lengths = sorted(len(each["teacher_prompt_ids"]) for each in read_lines(verified.run.rollouts_file(1)))
    given = variables(tmp_path, POLICY_MODEL=apprentice, TRAIN_GPUS=2, PPO_MAX_TOKEN=128)
    folder, printed = train(given, *STV, f"tandem.max_teacher_prompt={lengths[-1] - 1}", arm="stv")
    untaught = sum("teacher_prompt_ids" not in each for each in read_lines(folder.rollouts_file(1)))
    assert folder.metrics()[0]["tandem/overlong_teacher_prompts"] == untaught > 0
    assert f"{untaught} row(s) had no teacher" in printed and "bins: found all" in printed
    assert error(apprentice, folder, term=distilled) < 0.01


@pytest.mark.full
def test_a_launch_that_is_killed_while_it_samples_and_while_it_trains_loses_nothing(variables, apprentice, tmp_path):
    given = variables(tmp_path, POLICY_MODEL=apprentice, DATA_ROOT=tmp_path / "data", LORA_RANK=4)

    def saved():
        return [line for file in tmp_path.glob("data/samples/bins_*.jsonl") for line in list(read_journal(file))[1:]]

    for is_due in (lambda launch: saved(), lambda launch: launch.run.saved_steps()):
        with Launch(given, *STV, arm="stv") as launch:
            launch.wait_until(partial(is_due, launch))
            launch.launcher.kill()
            assert not launch.ending().survivors
    assert len(saved()) == len({(line["idx"], line["sample_idx"]) for line in saved()})
    folder, printed = train(given | {"DATA_ROOT": tmp_path / "elsewhere"}, *STV, arm="stv")
    assert "Resuming after step" in printed and "Building" not in printed
    start, last = oracle.load(Model.find(str(apprentice))), oracle.load(Model.find(str(folder.weights(STEPS - 1))))
    expected = distilled(last, start, reference.trained_records(folder, STEPS)).item()
    assert folder.metrics()[-1]["stv/distill_loss"] == pytest.approx(expected, 1e-3)


@pytest.mark.full
def test_vil_offline_trains_on_revisions_and_is_evaluated_with_its_verifier(variables, verified, novice, tmp_path):
    folder, _ = train(variables(tmp_path, VERIFIER_MODEL=verified.run.path, KL_COEF=KL), *SMALL, arm="vil")
    assert error(novice, folder, term=kept_near) < 0.01
    rows = tr.read_problems(folder.problems_file("train", built=True))
    assert all(row.columns["verdict"] is False and len(row.messages) == 3 for row in rows)
    succeed("bash", "eval/run_all.sh", MODEL=folder.path, RESULTS_ROOT=tmp_path, TAG="it", N=4, REFINE_ROUNDS=3)
    assert read_json(tmp_path / "it/refine.json")["verifier"] == str(verified.run.weights(STEPS))


@pytest.mark.full
def test_vil_online_gives_every_attempt_its_chains_advantage(variables, verified, novice, tmp_path):
    given = variables(tmp_path, VERIFIER_MODEL=verified.run.path, KL_COEF=KL)
    folder, _ = train(given, *SMALL, "tandem.online=true", arm="vil")
    gains = {}
    for step in range(1, STEPS + 1):
        records = read_lines(folder.rollouts_file(step))
        children, chains = {each["parent"]: each for each in records}, defaultdict(list)
        for first in (each for each in records if not each["parent"]):
            chain = [first]
            while chain[-1]["id"] in children:
                chain.append(children[chain[-1]["id"]])
            assert all(each["verdict"] is False and not each["group"] for each in chain[1:-1:2])
            chains[first["problem_id"]].append(chain[::2])
        for some in chains.values():
            rewards = [chain[-1]["reward_parts"]["correct"] for chain in some]
            gains |= {each["id"]: r - fmean(rewards) for chain, r in zip(some, rewards, strict=True) for each in chain}
    assert any(gains.values()) and 1 < folder.metrics()[0]["vil/rounds"] < 3
    by_chain = lambda records: torch.tensor([gains[each["id"]] for each in records])  # noqa: E731
    assert error(novice, folder, term=kept_near, gains=by_chain) < 0.01


@pytest.mark.full
def test_label_free_stv_needs_no_answers(variables, apprentice, tmp_path):
    write_parquet(bare := tmp_path / "bare.parquet", [each.without_answer() for each in task.problems("train")[:40]])
    given = variables(tmp_path, POLICY_MODEL=apprentice, TRAIN_FILES=bare)
    folder, _ = train(given, "recipe.votes=8", "recipe.attempts=4", STV[-1], arm="stv_label_free")
    assert error(apprentice, folder, term=distilled) < 0.01


@pytest.mark.full
def test_a_copy_outside_the_checkout_with_renamed_roles_gives_the_same_weights_and_results(
    variables, apprentice, tmp_path, tmp_path_factory
):
    # Importance weights would bring in the engine's rounding, which depends on how its requests happen to be batched.
    exact = (*STV, "algorithm.rollout_correction.rollout_is=null")
    built_in, _ = train(variables(tmp_path_factory.mktemp("built_in"), POLICY_MODEL=apprentice), *exact, arm="stv")
    run = renamed.train_a_renamed_copy("stv", tmp_path, variables(tmp_path, VERIFIER_MODEL=apprentice), *exact)
    renamed.require_same_weights(run.weights(STEPS), built_in.weights(STEPS))
    assert run.best()["value"] == built_in.best()["value"]
    renamed.require_same_results((run, built_in), tmp_path, {"refine"}, N=4, REFINE_ROUNDS=3)
