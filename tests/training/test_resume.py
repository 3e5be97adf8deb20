"""Which launches continue a run. test_faults.py resumes a real one after a kill."""

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_json
from tandem_rlvr.data.reading import cells
from tandem_rlvr.stack import hardware
from tests.support.commands import write_lines


def begin(run):
    run.append_metrics({"step": 1})


@pytest.mark.parametrize(
    "change",
    [{"SEED": 1}, {"JR_TKN_WEIGHT": 0.5}, {"LORA_RANK": 2}, {"REWARD": "format"}, {"DYNAMIC_SAMPLING": 1}],
    ids=str,
)
def test_a_changed_setting_is_refused_by_name(start, change):
    begin(start()[0])
    with pytest.raises(TandemError, match=rf"other settings:(.|\n)*  {next(iter(change))} \(.*\): was"):
        start(**change)


def test_a_reward_file_may_move_but_not_change(start, tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.py").write_text("def reward(**arguments): return 1")
        begin(start(REWARD=f"{tmp_path}/{name}.py:reward")[0])
    (tmp_path / "two.py").write_text("def reward(**arguments): return 0")
    with pytest.raises(TandemError, match=r"REWARD .*: was a file with hash"):
        start(REWARD=f"{tmp_path}/two.py:reward")


def test_more_steps_more_juniors_and_team_validation_are_the_same_run(start):
    begin(start(ENGINE="relay")[0])
    run, _ = start(TOTAL_STEPS=9, JUNIOR_REPLICAS=2, VAL_AS_TEAM=1)
    assert run.description()["settings"]["trainer"]["total_training_steps"] == 9


def test_a_run_that_ran_out_of_memory_or_disk_may_take_the_advice(start):
    begin(start()[0])
    run, _ = start(PPO_MAX_TOKEN=300, OFFLOAD="true", EXPORT_DTYPE="bfloat16", ROLLOUT_GPU_UTIL=0.5)
    assert run.description()["settings"]["actor_rollout_ref"]["actor"]["ppo_max_token_len_per_gpu"] == 300


def test_a_run_of_the_first_release_resumes_with_the_defaults_that_it_had(start, monkeypatch):
    monkeypatch.setattr(hardware, "compute_dtype", lambda device: "float32")
    run, _ = start("actor_rollout_ref.model.enable_gradient_checkpointing=false", PPO_MAX_TOKEN=1280, LR=1e-5)
    description = run.description()
    del description["reward_sha256"], description["recipe"]
    for key in ("junior_token_weight", "junior_replicas", "validate"):
        del description["settings"]["tandem"]["team"][key]
    models = description["settings"]["actor_rollout_ref"]
    models["rollout"]["dtype"] = "bfloat16"
    for part in ("actor", "ref"):
        del models[part]["fsdp_config"]["mixed_precision"]
    description["settings"]["distillation"]["teacher_models"]["teacher_model"]["inference"]["dtype"] = "bfloat16"
    write_json(run.description_file, description | {"format_version": 1})
    begin(run)
    assert start(PPO_MAX_TOKEN="", LR="")[0].description()["settings"]["actor_rollout_ref"] == models


@pytest.mark.parametrize(("engine", "later"), [("relay", {}), ("paired", {"TRAIN_GPUS": 1})])
def test_auto_keeps_the_engine_that_a_run_began_on(start, engine, later):
    begin(start(ENGINE=engine)[0])
    assert start(ENGINE="auto", **later)[0].description()["settings"]["tandem"]["team"]["engine"] == engine


def test_a_run_of_the_first_release_keeps_the_built_in_task_that_it_had(start):
    few = "data.train_max_samples=8"
    run, _ = start(few, TRAIN_FILES="arithmetic_1", VAL_FILES="arithmetic_1", MAX_PROMPT=400)
    description = run.description()
    description["settings"]["data"] |= {"train_files": "arithmetic", "val_files": "arithmetic"}
    write_json(run.description_file, description | {"format_version": 1})
    begin(run)
    assert start(few, TRAIN_FILES="", VAL_FILES="", MAX_PROMPT=400)[0].description()["data"] == description["data"]


def test_a_run_begun_under_earlier_rules_keeps_its_problems_and_records_its_graders(start, monkeypatch, tmp_path):
    rows = [{"problem": f"{n} \times 2?", "answer": 2 * n} for n in range(8)]
    files = {name: write_lines(tmp_path / f"{name}.jsonl", rows) for name in ("TRAIN_FILES", "VAL_FILES")}
    files["KEEP_OVERLAP"] = 1
    with monkeypatch.context() as earlier:
        earlier.setattr(cells, "with_backslashes", lambda text, is_formula=False: text)
        run, _ = start(**files)
    before = {key: value for key, value in run.description().items() if key != "reader"} | {
        "grader": {"rule": 1},
        "format_version": 1,
    }
    write_json(run.description_file, before)
    begin(run)
    run.resume_state(1).mkdir()
    (run.resume_state(1) / "complete").touch()
    after = start(**files)[0].description()
    assert (after["data"], after["earlier_graders"]) == (before["data"], [{"rule": 1, "until_step": 1}])
    rows[0]["answer"] = 1
    write_lines(files["TRAIN_FILES"], rows)
    with pytest.raises(TandemError, match="the train problems"):
        start(**files)
