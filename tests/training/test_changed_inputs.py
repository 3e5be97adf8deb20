"""A run or a result is reused only while the content that it was made of stands."""

import json
import shutil
import sys

import pytest

from tandem_rlvr import read_rollouts
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.imports import imports_hash
from tandem_rlvr.core.pins import PINS_FILE
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.folder import RECORDED
from tandem_rlvr.studies.study_file import read_study
from tests.support.commands import BIN, run, succeed, write_lines
from tests.training.test_own_data import hub  # noqa: F401

REWARD = "def reward(data_source, solution_str, ground_truth, extra_info):\n    import helper\n    return helper.SCORE"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_models_configuration_is_part_of_it(start, tiny, tmp_path, file):
    folder = shutil.copytree(tiny[0].folder, tmp_path / "model")
    start(POLICY_MODEL=folder)[0].append_metrics({"step": 1})
    edit(folder / file, transformers_version="0")
    start(POLICY_MODEL=folder)[0].append_metrics({"step": 1})
    edit(folder / file, rms_norm_eps=0.1)
    with pytest.raises(TandemError, match=r"the senior's config\.json"):
        start(POLICY_MODEL=folder)


def test_a_module_that_a_reward_imports_is_part_of_it(start, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(REWARD)
    (tmp_path / "helper.py").write_text("SCORE = 1")
    start(REWARD=f"{tmp_path}/mine.py:reward")[0].append_metrics({"step": 1})
    (tmp_path / "helper.py").write_text("SCORE = 0")
    with pytest.raises(TandemError, match="the modules that the reward imports"):
        start(REWARD=f"{tmp_path}/mine.py:reward")


def test_imports_are_followed_through_a_package_and_no_further(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab").mkdir()
    files = {"__init__": "", "first": "from . import second\nimport numpy", "second": "", "unused": ""}
    for name, source in files.items():
        (tmp_path / f"lab/{name}.py").write_text(source)
    (recipe := tmp_path / "recipe.py").write_text("import json, tandem_rlvr\nfrom lab.first import x")
    hashes = [imports_hash(recipe)]
    for name in ("unused", "second"):
        (tmp_path / f"lab/{name}.py").write_text("changed = True")
        hashes.append(imports_hash(recipe))
    assert hashes[0] == hashes[1] != hashes[2] and "lab" not in sys.modules
    recipe.write_text("import json, numpy, tandem_rlvr")
    assert imports_hash(recipe) is None


def test_a_study_resolves_a_name_once(hub, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv(PINS_FILE, str(tmp_path / "pins.json"))
    assert Model.find("org/model").revision == "old"
    hub["main"] = "new"
    assert Model.find("org/model").revision == "old"
    monkeypatch.delenv(PINS_FILE)
    assert Model.find("org/model").revision == "new"


def test_rollouts_that_are_cut_short_are_named(start):
    run, _ = start()
    run.rollouts_file(1).parent.mkdir()
    whole = write_lines(run.rollouts_file(1), [{"text": "a"}, {"text": "b"}]).read_text()
    run.append_metrics({"step": 1, RECORDED[False]: 2})
    assert len(read_rollouts(run.path, 1)) == 2
    for cut in (whole[:-4], whole.splitlines(keepends=True)[0]):
        run.rollouts_file(1).write_text(cut)
        with pytest.raises(TandemError, match="is damaged"):
            read_rollouts(run.path, 1)


def test_a_study_that_is_nested_too_deeply_gets_a_message(tmp_path):
    (file := tmp_path / "deep.yaml").write_text("arms: " + "[" * 3000 + "]" * 3000)
    with pytest.raises(TandemError, match="nested too deeply"):
        read_study(file)


@pytest.mark.full
def test_a_study_writes_no_table_from_other_golds_or_weights(tiny, tmp_path):
    model, exam = shutil.copytree(tiny[0].folder, tmp_path / "model"), tmp_path / "exam.jsonl"
    original = write_lines(exam, [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(4)]).read_text()
    evaluate = {"PHASES": "solo", "BENCHMARKS": "exam.jsonl", "N": "1", "MAX_TOKENS": "4"}
    (file := tmp_path / "study.yaml").write_text(
        json.dumps({"evaluate": evaluate, "arms": {"a": {"model": "./model"}}})
    )
    study = [BIN / "tandem", "study", file, "--out", tmp_path / "out"]
    succeed(*study)
    exam.write_text(original.replace('"answer": 1', '"answer": 7'))
    assert "other settings: problems_sha256" in run(*study).stderr
    exam.write_text(original)
    succeed(*study, "--report")
    shutil.copy(tiny[1].folder / "model.safetensors", model)
    assert "other settings: model" in run(*study, "--report").stderr
