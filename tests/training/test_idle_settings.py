"""No setting is ignored in silence."""

import re
import sys
from argparse import Namespace

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.cli import main
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.core.variables import VARIABLES
from tandem_rlvr.evaluation.flags import schedule_of
from tandem_rlvr.training.config import idle
from tandem_rlvr.training.config.trees import flattened
from tests.support.commands import succeed, write_lines


@pytest.mark.parametrize(
    ("arm", "given", "note"),
    [
        ("grpo_g16", "VAL_AS_TEAM=1", "no use for JUNIOR_MODEL, VAL_AS_TEAM: it has no junior"),
        ("tandem_grpo", "PROB_PRIMARY=0.7", "no use for PROB_PRIMARY: its SCHEDULE takes none"),
        ("tandem_grpo", "CHUNK_SIZE=4", "no use for CHUNK_SIZE"),
        ("tandem_grpo", "MAX_GEN_BATCHES=4", "no use for MAX_GEN_BATCHES"),
        ("tandem_grpo", "KL_LOSS_TYPE=kl", "no use for KL_LOSS_TYPE: it has no KL term"),
        ("tandem_grpo", "REWARDS=format", "REWARDS is set, .* Did you mean REWARD?"),
        ("tandem_grpo", "TRAIN_BATCH_SIZE=8", "Did you mean TRAIN_BATCH?"),
        ("tandem_grpo", "MAX_RESPONSE_LENGTH=8", "Did you mean MAX_RESPONSE?"),
        ("tandem_grpo", "BENCHMARK=amc", "Did you mean BENCHMARKS?"),
        ("tandem_grpo", "MODEL=mine", "`tandem train` does not read MODEL"),
        ("tandem_grpo", "reward_model.model.path=mine", "no use for reward_model.model.path"),
        ("tandem_grpo", "critic.optim.lr=0.1", "it has no critic"),
        ("tandem_grpo", "actor_rollout_ref.actor.grad_clip=0.5", "clip_grad takes its place"),
    ],
)
def test_what_has_no_effect_gets_a_note_and_the_run_goes_on(start, capsys, arm, given, note):
    name, _, value = given.partition("=")
    assert (start(arm=arm, **{name: value}) if name.isupper() else start(given, arm=arm))[1]
    assert re.search(note, capsys.readouterr().err)


def test_another_programs_variable_and_settings_that_act_get_none(start, capsys):
    start(PROFILER=1, SCHEDULER="cosine", SCHEDULE="word", PROB_PRIMARY=0.7)
    assert "no use" not in (notes := capsys.readouterr().err) and "no setting" not in notes


def test_evaluation_points_out_near_misses_and_trainings_variables(monkeypatch, capsys):
    for name in ("BENCHMARK", "SCHEDULE", "TOTAL_STEP"):
        monkeypatch.setenv(name, "1")
    check_environment("eval all")
    assert re.search(r"does not read SCHEDULE(.|\n)*Did you mean BENCHMARKS", capsys.readouterr().err)


@pytest.mark.parametrize(("more", "name"), [([], "compute_score"), (["custom_reward_function.name=mine"], "mine")])
def test_verls_older_name_for_the_reward_takes_effect(resolved, more, name):
    older = ["custom_reward_function.path=own.py", "+custom_reward_function.reward_kwargs.scale=2", *more]
    reward = resolved("tandem_grpo", *older).reward.custom_reward_function
    assert (reward.path, reward.name, reward.keywords) == ("own.py", name, {"scale": 2})


def test_every_rule_and_every_variable_names_settings_that_exist(resolved):
    keys = [key for key, _ in flattened(resolved(RAY_ADDRESS="auto").as_tree())]
    plain, off = resolved(), resolved("vanilla_grpo", TEST_FREQ=0, SAVE_FREQ=0, VAL_DO_SAMPLE=0)
    named = [start for each in (plain, off) for _, starts in idle.idle_keys(each) for start in starts.split()]
    named += [key for variable in VARIABLES.values() for key in variable.settings]
    assert [start for start in named if not any(key.startswith(start) for key in keys)] == []


@pytest.mark.parametrize("command", ["train", "eval all"])
def test_a_commands_help_lists_its_variables(capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    listed = set(re.findall(r"^  ([A-Z][A-Z_]*) ", capsys.readouterr().out, re.MULTILINE))
    assert listed & VARIABLES.keys() == {name for name, each in VARIABLES.items() if command in each.commands}


def test_the_page_of_variables_is_current():
    page = (CHECKOUT / "docs/VARIABLES.md").read_text()
    assert succeed(sys.executable, CHECKOUT / "docs/generate_variables.py") == page
    assert set(re.findall(r"^\| `(\w+)` ", page, re.MULTILINE)) == VARIABLES.keys()


def test_a_flag_that_the_schedule_does_not_read_gets_a_note(capsys):
    schedule_of(Namespace(schedule="word", senior_probability=0.7, max_gap_tokens=32, chunk_size=4, first_writer=None))
    assert capsys.readouterr().err == "note: the word schedule has no use for --chunk-size.\n"


def test_samples_are_not_dumped_over_an_input(start, tmp_path):
    problems = write_lines(tmp_path / "2.jsonl", [{"problem": "1?", "answer": 1}])
    with pytest.raises(TandemError, match="would be overwritten"):
        start(f"trainer.validation_data_dir={tmp_path}", VAL_FILES=problems)
