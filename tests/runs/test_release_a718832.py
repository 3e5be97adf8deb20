"""Runs of every recipe, their results and a study, as release a718832 wrote them with tiny random models."""

import shutil

import pytest

import tandem_rlvr as tr
from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes import BUILT_IN
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.launch import launcher, supervisor
from tests.support.commands import BIN, run, succeed

FLOAT32 = "actor_rollout_ref.rollout.dtype=float32"
USUAL = {"PROFILE": "cpu", "BASE_MODEL": "./senior", "TRAIN_FILES": "train.jsonl", "VAL_FILES": "val.jsonl", "LR": 1e-3}
USUAL |= {"MAX_PROMPT": 1200, "MAX_RESPONSE": 12, "ROLLOUT_N": 4, "TRAIN_BATCH": 2, "MINI_BATCH": 2, "VAL_N": 2}
USUAL |= {"TOTAL_STEPS": 3, "SAVE_FREQ": 2, "TEST_FREQ": 2}
REWARD, FEW, TOP_K = {"REWARD": "reward.py:reward"}, "recipe.bin_samples=2 recipe.attempts=2", "tandem.distill_top_k=5"
TANGO = {"VERIFIER_MODEL": "./junior", "VERIFIER_LR": 1e-4, "VERIFIER_MAX_PROMPT": 2000, "VERIFIER_MAX_RESPONSE": 16}
# Each run's recipe with its overrides, and its variables. The study has the run of vanilla_grpo.
LAUNCHES = {
    "tandem_grpo": ("tandem_grpo", REWARD | {"JUNIOR_MODEL": "./junior", "SCHEDULE": "word"}),
    "kl_reg": ("kl_reg", REWARD | {"KL_COEF": 0.01}),
    "grpo_g16": ("grpo_g16", REWARD | {"ROLLOUT_N": ""}),
    "ttrl": ("ttrl", {}),
    "coverrl": ("coverrl", {}),
    "stv": (f"stv {FEW} {TOP_K}", {}),
    "stv_label_free": (f"stv_label_free recipe.votes=2 recipe.attempts=2 {TOP_K}", {"GENERATOR_MODEL": "./boxer"}),
    "vil": (f"vil {FEW} recipe.fill_with_accepted=true recipe.verifier_tokens=8", {"VERIFIER_MODEL": "runs/stv"}),
    "vil_online": (f"vil {FEW} tandem.online=true recipe.verifier_tokens=8", {"VERIFIER_MODEL": "./junior"}),
    "tango": ("tango recipe.warm_up=1", TANGO),
}
EVALUATED = {"tandem_grpo": {}, "coverrl": {}, "stv": {"REFINE_ROUNDS": 2}}
EVALUATED["tango"] = {"PHASES": "solo,first_error", "LABELLED_STEPS": "steps.jsonl"}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(
        CHECKOUT / "tests/fixtures/release_a718832.tar.xz", folder := tmp_path / "stored", filter="data"
    )
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace("/tmp/release-2", str(folder)))
    monkeypatch.chdir(folder)
    return folder


def launch_of(name, folder):
    words, variables = LAUNCHES[name]
    return [*words.split(), FLOAT32], USUAL | variables | {"CKPT_DIR": folder / "runs" / name}


def test_every_recipe_has_a_stored_run():
    assert {words.split()[0] for words, _ in LAUNCHES.values()} | {"vanilla_grpo"} == BUILT_IN.keys() - {
        "listener"
    }  # new


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_run_opens_and_the_launcher_takes_it_for_the_same_run(stored, monkeypatch, capsys, name):
    (recipe, *overrides), variables = launch_of(name, stored)
    assert len(tr.read_metrics(variables["CKPT_DIR"])) == 2 and len(tr.read_rollouts(variables["CKPT_DIR"], 2))
    main(["show", str(variables["CKPT_DIR"])])
    for key, value in variables.items():
        monkeypatch.setenv(key, str(value))
    monkeypatch.setattr(supervisor, "run_driver", lambda *arguments: None)
    folder = launcher.train(recipe, overrides)
    assert "Resuming after step 2" in capsys.readouterr().out
    assert read_json(folder.description_file)["format_version"] == 2


@pytest.mark.full
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_run_trains_on(stored, name):
    words, variables = launch_of(name, stored)
    folder = RunFolder(variables["CKPT_DIR"])
    before = folder.metrics()
    succeed(BIN / "tandem", "train", *words, cwd=stored, **variables)
    assert folder.metrics()[:2] == before and folder.exported_steps() == [2, 3]
    assert all(folder.weights(3, role).is_dir() for role in folder.further_trained())


@pytest.mark.parametrize("name", EVALUATED)
def test_results_are_reported_as_they_are_and_once_regraded_count_as_current(stored, monkeypatch, capsys, name):
    results = stored / "results" / name
    assert all(len(tr.read_result(file)) for file in results.glob("*.json"))
    main(["report", str(results), "--out", "report.html"])
    assert "left out" not in capsys.readouterr().err
    main(["eval", "regrade", str(results)])
    variables = {"MODEL": f"runs/{name}", "TAG": name, "RESULTS_ROOT": "results", "BENCHMARKS": "exam.jsonl"}
    for key, value in (variables | {"N": 2, "MAX_TOKENS": 8} | EVALUATED[name]).items():
        monkeypatch.setenv(key, str(value))
    stored_files = len(list(results.glob("*.json")))
    main(["eval", "all", *(["--phases=solo,handoff,legibility"] if name == "tandem_grpo" else [])])  # as it had them
    assert capsys.readouterr().out.count("already there") == stored_files


@pytest.mark.full
def test_a_study_asks_to_be_regraded_and_then_takes_a_further_seed_into_the_same_arm(stored):
    study = [BIN / "tandem", "study", "study.yaml", "--out", "study"]
    assert "tandem eval regrade" in run(*study, "--report", cwd=stored).stderr
    for folder in (stored / "study/results").iterdir():
        main(["eval", "regrade", str(folder)])
    succeed(*study, "--report", cwd=stored)
    further = (stored / "study.yaml").read_text().replace("[0]", "[0, 1]")
    # As the changelog says. Without it the new seed would hold out a test set, and so train on other problems.
    same = "train:\n  KEEP_OVERLAP: 1\n  actor_rollout_ref.rollout.dtype: float32\n"  # The stored seed had no bf16.
    (stored / "study.yaml").write_text(further.replace("train:\n", same))
    assert "grpo (2 seeds)" in succeed(*study, cwd=stored)


def test_a_tango_run_goes_on_with_the_prompt_and_the_endings_that_it_began_with(stored, monkeypatch):
    (recipe, *overrides), variables = launch_of("tango", stored)
    for key, value in variables.items():
        monkeypatch.setenv(key, str(value))
    monkeypatch.setattr(supervisor, "run_driver", lambda *arguments: None)
    settings = Job.of(folder := launcher.train(recipe, overrides)).settings
    verifier = Model.find("./junior").with_template(settings.roles["verifier"].chat_template)
    stored_prompt = next(each for each in folder.records(1) if each["role"] == "verify")["prompt_ids"]
    (now,) = verifier.prompt_ids([steps.to_verify("", "", 0)])
    assert now[:600] == stored_prompt[:600] and "That last verdict" in steps.TO_VERIFY[:600]
    assert settings.tandem.stop_at is settings.roles["verifier"].stop_at is None
