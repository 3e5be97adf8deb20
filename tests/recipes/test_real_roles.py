"""A user's own roles, task and evaluation, on real verl and vLLM."""

import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import tandem_rlvr as tr
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.runs.folder import RunFolder
from tests.support import reference
from tests.support.commands import BIN, read_lines, succeed, write_lines
from tests.support.episodes import examples_in
from tests.support.training import FLOAT32, tiny_settings

pytestmark = pytest.mark.stack
AGENT, TRIO = (CHECKOUT / f"tests/support/{name}.py" for name in ("agent", "trio"))


def trained_with(recipe, variables):
    succeed(BIN / "tandem", "train", recipe, *FLOAT32, **variables)
    return RunFolder(variables["CKPT_DIR"])


def require_scores_of(model, records, note):
    """Plain Transformers must give the same, over the ids that the tokenizer has."""
    network = oracle.load(model)
    for record in records:
        logits = oracle.logits(network, record["prompt_ids"], record["token_ids"])[:, : model.token_count]
        expected = oracle.chosen(logits.log_softmax(-1), record["token_ids"])
        assert torch.tensor(record[note]).allclose(expected, atol=1e-3)


@pytest.fixture(scope="module")
def agent(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    judge = tiny_model(folder / "judge", seed=3, further_words=["yes", "no"])
    variables = tiny_settings(folder, tiny, TOTAL_STEPS=2, ENGINE="paired", SCHEDULE="word", REWARD="", VAL_N=2)
    for name, numbers in (("TRAIN_FILES", range(12)), ("VAL_FILES", range(20, 23)), ("TEST_FILES", range(30, 34))):
        write_lines(variables[name], [{"problem": f"{n} + {n}?", "answer": {"pays": 1 + n % 2}} for n in numbers])
    variables["LISTENER_MODEL"] = variables.pop("JUNIOR_MODEL")
    run = trained_with(AGENT, variables | {"JUDGE_MODEL": judge.name, "TASK": f"{AGENT}:Even"})
    return SimpleNamespace(run=run, records=read_lines(run.rollouts_file(1)))


def test_both_bodies_of_the_paired_engine_score_as_transformers_does(agent, tiny):
    require_scores_of(tiny[0], agent.records, "actor")
    require_scores_of(tiny[1], agent.records, "listener")


def test_the_update_is_grpos_on_the_tasks_reward_and_leaves_the_prefix_out(agent, tiny):
    continued = [each for each in agent.records if each["role"] == "continue"]
    assert continued and all(
        each["senior_mask"][: each["prefix_length"]] in ([0], [0, 0], [0, 0, 0]) for each in continued
    )
    assert {each["reward"] for each in agent.records} == {0, 1, 2}
    assert reference.relative_error(tiny[0], agent.run, 2) < 0.01


def test_the_first_evaluation_validates_with_the_helper(agent):
    records = read_lines(agent.run.validation_file(2))
    assert len(records) == 3 * 2 and all(each["role"] == "advised" and each["parent"] for each in records)
    assert agent.run.best()["metric"].endswith("pass@2")


def test_run_all_runs_the_recipes_evaluations_and_the_report_shows_them(agent, tmp_path):
    succeed("bash", "eval/run_all.sh", MODEL=agent.run.path, RESULTS_ROOT=tmp_path, TAG="it", N=2)
    assert {path.stem for path in (tmp_path / "it").glob("*.json")} == {"advised", "solo"}
    frame = tr.read_result(tmp_path / "it/advised.json")
    assert list(frame.correct) == [len(text) % 2 == 0 for text in frame.text] and len(frame) == 4 * 2
    assert [turn["writers"] for turn in frame.episode[0]] == [[None, "judge"], ["actor", None]]
    assert read_json(tmp_path / "it/solo.json")["gens"][0]["messages"][0]["content"] == "30 + 30?\n\nso:"
    assert "advised pass@1" in succeed(BIN / "tandem", "report", tmp_path / "it", "--out", tmp_path / "page.html")
    assert "gold: {'pays'" in succeed(BIN / "tandem", "show", agent.run.path)


@pytest.mark.full
def test_three_trained_roles_and_two_frozen_ones(tiny, tmp_path):
    stranger = tiny_model(tmp_path / "stranger", seed=4)
    models = {"CRITIC_MODEL": tiny[1].name, "ACTOR_MODEL": tiny[0].name, "STRANGER_MODEL": stranger.name}
    limits = {"ACTOR_MAX_RESPONSE": 20, "CRITIC_MAX_RESPONSE": 30, "CRITIC_LR": 1e-4, "SAVE_FREQ": 1}
    run = trained_with(
        TRIO, tiny_settings(tmp_path, tiny, SCHEDULE="chunk", CHUNK_SIZE=8, SHARE_GPUS=1) | models | limits
    )
    for role, start, step in ((None, tiny[0], 1), ("critic", tiny[1], 2), ("actor", tiny[0], 3)):
        folders = [start.folder, *(run.weights(each, role) for each in (1, 2, 3))]
        norms = [load_file(folder / "model.safetensors")["model.norm.weight"].float() for folder in folders]
        assert [not norms[each].equal(norms[each - 1]) for each in (1, 2, 3)] == [each == step for each in (1, 2, 3)]
    first = read_lines(run.rollouts_file(1))
    assert {tuple(each["writers"]) for each in first} == {("first", "junior"), ("first", "stranger")}
    require_scores_of(Model.find(stranger.name), first, "stranger")


TEAM = """
import sys, torch, tandem_rlvr as tr
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
if __name__ == "__main__":
    senior, junior, problems_file, schedule = sys.argv[1:]
    problems = tr.read_problems(problems_file)
    with tr.Team(senior, junior, schedule=tr.Schedule(schedule), context_tokens=128) as team:
        together = team.sample(problems, n=2, max_tokens=24)
        assert {"senior", "junior"} == {author for each in together for author in each.authors}
        (alone,) = team.sample(problems[:1], by="junior", prefix=together[0].token_ids[:2], max_tokens=8, temperature=0)
        assert set(alone.written_by[2:]) <= {"junior"} and alone.token_ids[:2] == together[0].token_ids[:2]
        together[0].token_ids = [5] * (128 - len(together[0].prompt_ids))  # which fills the context
        for role, name in (("senior", senior), ("junior", junior)):
            model = Model.find(name)
            for response, scores in zip(together, team.score(together, by=role)):
                logits = oracle.logits(oracle.load(model), response.prompt_ids, response.token_ids)
                expected = oracle.chosen(logits[:, : model.token_count].log_softmax(-1), response.token_ids)
                assert (torch.tensor(scores) - expected).abs().mean() < 0.05
        print(sorted(team.evaluate(problems_file, "results", n=2, max_tokens=8)))
    try:
        team.sample(problems)
    except tr.TandemError as error:
        print(error)
"""


@pytest.mark.parametrize("schedule", ["paragraph", pytest.param("word", marks=pytest.mark.full)])
def test_a_team_keeps_its_engines_between_calls(tiny, tmp_path, schedule):
    (tmp_path / "team.py").write_text(TEAM)
    problems = write_lines(tmp_path / "sums.jsonl", [{"problem": f"{n} + 1?", "answer": n + 1} for n in range(4)])
    printed = succeed(sys.executable, "team.py", tiny[0].name, tiny[1].name, problems, schedule, cwd=tmp_path)
    assert "['handoff', 'legibility', 'solo', 'takeover']\nThis team has been closed" in printed
    assert (tmp_path / "engines.log").read_text().count("Initializing a V1 LLM engine") == 1 + (schedule == "paragraph")
    assert not list((tmp_path / "results").glob("*.log"))


@pytest.mark.full
def test_the_docs_recipe_with_a_coach_trains_and_is_evaluated_with_it(tiny, tmp_path):
    (tmp_path / "coached_solver.py").write_text(examples_in("EXTENDING.md")[1])
    variables = tiny_settings(tmp_path, tiny, TOTAL_STEPS=1, JUNIOR_MODEL="", MAX_PROMPT=200, COACH_MODEL=tiny[1].name)
    run = trained_with(tmp_path / "coached_solver.py", variables)
    assert {each["role"] for each in read_lines(run.rollouts_file(1))} == {"hint", "solve"}
    succeed("bash", "eval/run_all.sh", MODEL=run.path, RESULTS_ROOT=tmp_path, TAG="it", N=2)
    assert [turn["role"] for turn in tr.read_result(tmp_path / "it/coached.json").episode[0]] == ["hint", "solve"]
