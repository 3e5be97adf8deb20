"""train/tango.sh on real verl and vLLM, against the specification written out plainly."""

import random
import re
import time
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

import tandem_rlvr as tr
from tandem_rlvr.core.files import read_json
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.miniature import in_steps, task
from tandem_rlvr.runs.folder import RunFolder
from tests.support import commands, renamed, tango_reference
from tests.support.commands import BIN, succeed, write_lines
from tests.support.launches import Launch
from tests.support.training import probe, train

pytestmark = pytest.mark.stack
TURNS, RATES, ALPHA, KL, ENTROPY = "vggvg", (3e-4, 1e-4), 0.6, 0.05, 0.02
STEPS = len(TURNS)
TERMS = (f"recipe.alpha={ALPHA}", f"actor_rollout_ref.actor.entropy_coeff={ENTROPY}")  # large enough to show
SMALL = ("recipe.warm_up=1", "recipe.generator_steps=2", *TERMS)


def variables(folder, pair, **changes):
    write_parquet(folder / "train.parquet", task.problems("train")[:64])
    write_parquet(folder / "validation.parquet", task.problems("validation")[:8])
    files = {"TRAIN_FILES": folder / "train.parquet", "VAL_FILES": folder / "validation.parquet"}
    write_parquet(folder / "heldout.parquet", task.problems("heldout")[:8])
    models = {"POLICY_MODEL": pair[0], "VERIFIER_MODEL": pair[1], "LR": RATES[0], "VERIFIER_LR": RATES[1]}
    sizes = {"TRAIN_BATCH": 8, "MAX_PROMPT": 32, "MAX_RESPONSE": 40, "KL_COEF": KL}
    length = {"TOTAL_STEPS": STEPS, "SAVE_FREQ": 1, "TEST_FREQ": STEPS, "VAL_AT_START": 0}
    return {"PROFILE": "cpu", "CKPT_DIR": folder / "run"} | files | models | sizes | length | changes


def weights(run, step, role=None):
    return load_file(run.weights(step, role) / "model.safetensors")


def require_as_specified(run, pair, turns=TURNS):
    errors, counts = tango_reference.errors(run, pair, turns, RATES, ALPHA, KL, ENTROPY)
    print(errors)
    assert errors.keys() == set(turns) and max(errors.values()) < 0.01
    return counts


@pytest.fixture(scope="module")
def danced(pair, tmp_path_factory):
    """Both engines' weights are overwritten with NaN after each step's sampling. Faults follow the last step."""
    settings = variables(tmp_path_factory.mktemp("danced"), pair)
    ended, seen = probe(settings, "two_asleep", *SMALL, arm="tango")
    return SimpleNamespace(run=RunFolder(settings["CKPT_DIR"]), ended=ended, seen=seen)


def test_both_models_get_the_weights_of_the_specification(danced, pair):
    counts = require_as_specified(danced.run, pair)
    state = read_json(danced.run.recipe_state(STEPS))
    assert state == {"generator_updates": 3, "verifier_updates": 2, "class_counts": pytest.approx(counts)}
    rows = [row for row, turn in zip(danced.run.metrics(), TURNS, strict=True) if turn == "g"]
    assert min(counts) > 0 and all(row["tango/step_rewarded_frac"] > 0.5 for row in rows)


def test_a_step_changes_only_the_model_whose_turn_it_is(danced):
    for step in range(2, STEPS + 1):
        for role in "gv":
            before, after = (
                weights(danced.run, each, "verifier" if role == "v" else None) for each in (step - 1, step)
            )
            assert all(before[name].equal(after[name]) for name in before) == (role != TURNS[step - 1])


def test_each_engine_serves_its_own_models_latest_weights_after_a_sleep(danced):
    for role, served in danced.seen["served"].items():
        assert served == weights(danced.run, STEPS, role if role == "verifier" else None)["model.norm.weight"].tolist()
    for row, turn in zip(danced.run.metrics(), TURNS, strict=True):
        assert abs(row[f"{'verifier/' * (turn == 'v')}rollout_corr/k3_kl"]) < 1e-4


def test_crossed_altered_or_stale_weights_stop_the_run(danced):
    assert danced.seen["crossed"] == "The generator's engine holds the other model's weights."
    assert danced.seen["altered"] == "The verifier's engine holds other weights than its trainer sent, in layer 0."
    assert danced.ended.returncode and f"verifier's engine holds the weights of step {STEPS}," in danced.ended.stderr


def test_a_steps_line_says_whose_turn_it_was(danced):
    assert "".join(re.findall(r"step \d/5  ([gv])", danced.ended.stdout)) == TURNS
    assert "alpha 0.60" in danced.ended.stdout and "alpha 0.0084" in danced.ended.stdout


@pytest.mark.full
def test_run_all_evaluates_both_and_the_page_colours_each_step(danced, tmp_path, open_page):
    labelled = write_lines(tmp_path / "own.jsonl", list(task.labelled_solutions())[:24])
    settings = {"MODEL": danced.run.path, "RESULTS_ROOT": tmp_path, "TAG": "it", "LABELLED_STEPS": labelled}
    printed = succeed("bash", "eval/run_all.sh", **settings)
    results = {path.stem: read_json(path) for path in (tmp_path / "it").glob("*.json")}
    assert results.keys() == {"solo", "verify", "first_error"} and "first-error F1" in printed
    assert (results["solo"]["n"], results["solo"]["sampling"]["temperature"]) == (1, 0)
    assert results["verify"]["verifier"] == str(danced.run.weights(STEPS, "verifier"))
    frame = tr.read_result(tmp_path / "it/verify.json")
    assert results["verify"]["metrics"]["accuracy"] == (frame["verdict"].eq(True) == frame["correct"]).mean()
    assert results["first_error"]["metrics"]["steps_match"] > 0.5
    succeed(BIN / "tandem", "report", tmp_path / "it", "--out", tmp_path / "page.html")
    page = open_page(tmp_path / "page.html")
    page.select_option("[name=phase]", "verify")
    steps = page.locator("article .step").all_inner_texts()
    assert steps and all(re.fullmatch(r"(?s)<step>.*</step>", step) for step in steps)


@pytest.mark.full
def test_two_ranks_and_a_junior_give_the_weights_of_the_specification_too(pair, tmp_path):
    run, _ = train(variables(tmp_path, pair, TRAIN_GPUS=2, JUNIOR_MODEL=pair[0], SCHEDULE="word"), *SMALL, arm="tango")
    require_as_specified(run, pair)
    assert 0.3 < run.metrics()[-1]["actor/tandem_senior_token_frac"] < 0.7


@pytest.mark.full
def test_kills_resume_to_the_same_weights_counters_and_class_counts(danced, pair, tmp_path):
    settings = variables(tmp_path, pair)
    run = RunFolder(settings["CKPT_DIR"])

    def between_the_two_saves():
        return (run.trainer_state(2) / "huggingface/model.safetensors").exists()

    for moment, delay in ((between_the_two_saves, 0), (lambda: run.steps_done() >= 3, random.Random(0).random())):
        with Launch(settings, *SMALL, arm="tango") as launch:
            launch.wait_until(moment)
            time.sleep(delay)
            for process in launch.launcher.children(recursive=True):
                process.kill()
            launch.ending()
        assert delay or (run.steps_done() == 1 and not run.recipe_state(2).exists())
    assert "Resuming after step" in train(settings, *SMALL, arm="tango")[1]
    for role in (None, "verifier"):
        ours, theirs = (weights(each, STEPS, role) for each in (run, danced.run))
        assert all(ours[name].equal(theirs[name]) for name in ours)
    assert read_json(run.recipe_state(STEPS)) == read_json(danced.run.recipe_state(STEPS))
    assert [row["tandem/verifier_updates"] for row in run.metrics()] == [1, 1, 1, 2, 2]


@pytest.mark.full
def test_without_a_verifier_it_is_plain_rl_on_one_engine(pair, tmp_path):
    settings = variables(tmp_path, pair, TOTAL_STEPS=2, VERIFIER_MODEL="", VERIFIER_LR="")
    run, _ = train(settings, "recipe.ablation=no_verifier", *TERMS[1:], arm="tango")
    errors, _ = tango_reference.errors(run, pair, "gg", RATES, 0.001, KL, ENTROPY)
    assert errors["g"] < 0.01 and not run.weights(2, "verifier").exists()


@pytest.mark.full
def test_a_copy_outside_the_checkout_with_renamed_roles_gives_the_same_weights_and_results(danced, pair, tmp_path):
    run = renamed.train_a_renamed_copy("tango", tmp_path, variables(tmp_path, pair), *SMALL)
    for ours, theirs in ((None, None), ("judge", "verifier")):
        renamed.require_same_weights(run.weights(STEPS, ours), danced.run.weights(STEPS, theirs))
    labelled = write_lines(tmp_path / "own.jsonl", list(task.labelled_solutions())[:24])
    renamed.require_same_results(
        (run, danced.run), tmp_path, {"solo", "verify", "first_error"}, LABELLED_STEPS=labelled
    )


def test_both_models_stop_at_their_closing_tags_and_their_checkpoints_say_so(danced, pair):
    for role, model, tag in ((None, pair[0], "</answer>"), ("verifier", pair[1], "</final_verification>")):
        assert Model.find(str(danced.run.weights(STEPS, role))).stop_strings == (tag,)
        own = [each for each in danced.run.records(2) if each["role"] == ("verify" if role else "solve")]
        last_tokens = {each["token_ids"][-1] for each in own if tag in each["text"]}
        assert last_tokens == set(Model.find(str(model)).tokenizer.encode(tag))


TAUGHT_AT_LAUNCH = """
from tandem_rlvr.recipes import tango
from tandem_rlvr.recipes.tango import *
from tandem_rlvr.training.warm_up.folder import WarmUpSettings

def defaults(device, asked):
    settings = WarmUpSettings(steps=2, batch=4, lr=1e-4, max_length=80)
    generator = format_warm_up.on_demand({model!r}, {source!r}, settings)
    return tango.defaults(device, asked) | {{"roles.generator.model": generator}}
"""


@pytest.mark.full
def test_a_launch_teaches_its_default_generator_once_the_run_has_passed_its_checks(pair, tmp_path):
    draws = random.Random(0)
    rows = [
        {"problem": task.problem(chain).question, "solution": in_steps.solution(task.worked(chain, draws))}
        for chain in task.taught_chains()[:8]
    ]
    source = write_lines(tmp_path / "solved.jsonl", rows)
    (recipe := tmp_path / "taught.py").write_text(TAUGHT_AT_LAUNCH.format(model=str(pair[0]), source=str(source)))
    settings = variables(tmp_path, pair, POLICY_MODEL="", VERIFIER_MODEL="", VERIFIER_LR="", TOTAL_STEPS=1)
    settings |= {"DATA_ROOT": tmp_path / "data"}
    command, taught = [BIN / "tandem", "train", recipe, "recipe.ablation=no_verifier"], tmp_path / "data/taught_steps"
    assert "Not counted: making" in succeed(*command, "--dry-run", **settings)
    assert "may reach" in commands.run(*command, **settings | {"MAX_PROMPT": 9000}).stderr and not taught.exists()
    assert "Teaching" in succeed(*command, **settings)
    assert RunFolder(settings["CKPT_DIR"]).description()["models"]["senior"]["name"] == str(taught / "generator/hf")
    assert "already has 1 steps" in (again := succeed(*command, **settings)) and "Teaching" not in again
