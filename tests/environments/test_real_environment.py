"""Training and evaluation in an environment, on real verl and vLLM."""

import signal
import sys
from types import SimpleNamespace

import pytest
import torch

import tandem_rlvr as tr
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import CPU_MODEL, Model
from tandem_rlvr.runs.folder import RunFolder
from tests.support import reference
from tests.support.commands import BIN, read_lines, run, succeed, write_lines
from tests.support.launches import Launch
from tests.support.openenv import Served
from tests.support.training import FLOAT32, tiny_settings, train

pytestmark = pytest.mark.stack
GAMES = CHECKOUT / "tests/support/games.py"


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    """Two tiny random models that end their turns after a few tokens."""
    from safetensors.torch import load_file, save_file

    from tandem_rlvr.models.tiny import tiny_model

    folder = tmp_path_factory.mktemp("brief")
    models = [tiny_model(folder / name, seed) for seed, name in enumerate(("senior", "junior"), 1)]
    for model in models:
        weights = load_file(file := model.folder / "model.safetensors")
        weights["model.embed_tokens.weight"][:, 0] = 30  # Every hidden state then leans the same way.
        weights["lm_head.weight"] *= 0.4
        weights["lm_head.weight"][:, 0] = 0
        weights["lm_head.weight"][model.tokenizer.eos_token_id, 0] = 0.21
        save_file(weights, file, {"format": "pt"})
    return models


def in_game(folder, models, environment="Parity", **changes):
    own = {"RL_ENV": f"{GAMES}:{environment}", "REWARD": "", "MAX_RESPONSE": 96, "TOTAL_STEPS": 2, "VAL_N": 2}
    return tiny_settings(folder, models, **own | changes)


@pytest.fixture(scope="module")
def played(brief, tmp_path_factory):
    """A run on the paired engine, in which the environment fails on one problem of training and one of validation."""
    variables = in_game(tmp_path_factory.mktemp("played"), brief, "FailsOnSome", ENGINE="paired", TRAIN_BATCH=8)
    for name, numbers in (("TRAIN_FILES", range(8)), ("VAL_FILES", range(10, 13)), ("TEST_FILES", range(21, 27))):
        write_lines(variables[name], [{"problem": "go.", "number": n, "fails": n % 10 == 0} for n in numbers])
    trained, printed = train(variables)
    return SimpleNamespace(run=trained, printed=printed, records=read_lines(trained.rollouts_file(1)))


@pytest.fixture(scope="module")
def results(played, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    succeed("bash", "eval/run_all.sh", MODEL=played.run.path, RESULTS_ROOT=folder, TAG="it", N=6)
    return folder / "it"


def require_three_authors(records):
    pairs = {pair for each in records for pair in zip(each["senior_mask"], each["environment_mask"], strict=True)}
    assert pairs == {(1, 0), (0, 0), (0, 1)}


def require_one_author_between_marks(records, model):
    moves = [(each["token_ids"][move["start"]], move) for each in records for move in each["interaction"]["actions"]]
    marked = [move["author"] for first, move in moves if model.text([first]) == "a"]
    assert marked and "both" not in marked


def test_the_update_is_grpos_on_the_seniors_tokens_and_no_observation_reaches_the_loss(played, brief, monkeypatch):
    require_three_authors(played.records)
    assert reference.relative_error(brief[0], played.run, 2) < 0.01
    as_recorded = reference.trained_records

    def with_observations(*arguments):
        records = as_recorded(*arguments)
        return [r | {"senior_mask": list(map(max, r["senior_mask"], r["environment_mask"]))} for r in records]

    monkeypatch.setattr(reference, "trained_records", with_observations)
    assert reference.relative_error(brief[0], played.run, 2) > 0.1


def test_each_turn_has_one_author_and_a_group_plays_one_game(played):
    for record in played.records:
        actions = record["interaction"]["actions"]
        assert all(set(record["senior_mask"][a["start"] : a["end"]]) == {a["author"] == "senior"} for a in actions)
        assert record["reward"] == sum(record["interaction"]["rewards"])
    assert len({(each["group"], tuple(each["prompt_ids"])) for each in played.records}) == 7


def test_a_group_whose_environment_fails_is_left_out_and_counted(played):
    assert len(played.records) == 7 * 6 and "train/0" not in {each["problem_id"] for each in played.records}
    assert "left out 1 group(s) whose environment failed" in played.printed and "'no such move'" in played.printed
    last = played.run.metrics()[-1]
    assert last["environment/failed_groups"] == last["val-aux/environment/failed_groups"] == 1
    assert len(read_lines(played.run.validation_file(2))) == 2 * 2


def test_metrics_leave_the_observations_out_of_the_seniors_share(played):
    first, records = played.run.metrics()[0], played.records
    own = sum(len(each["token_ids"]) - sum(each["environment_mask"]) for each in records)
    assert first["actor/tandem_senior_token_frac"] == pytest.approx(sum(sum(r["senior_mask"]) for r in records) / own)
    actions = [action["author"] for each in records for action in each["interaction"]["actions"]]
    assert first["environment/calls_per_rollout"] == pytest.approx(len(actions) / len(records))
    assert first["environment/junior_action_frac"] == pytest.approx(actions.count("junior") / len(actions))
    assert first["environment/turns_per_rollout"] > 2 and first["tandem/cache_hit_rate"] > 0


def test_solo_and_handoff_play_the_same_games_and_legibility_counts_no_observation(results, brief):
    solo, handoff, legibility = (read_json(results / f"{name}.json") for name in ("solo", "handoff", "legibility"))
    assert [gen["prompts"] for gen in solo["gens"]] == [gen["prompts"] for gen in handoff["gens"]]
    assert handoff["schedule"] == "turn" and 0.2 < handoff["interaction"]["junior_action_frac"] < 0.8
    network = oracle.load(brief[1])
    for entry in legibility["per_sample"][::5]:
        gen, sample = solo["gens"][entry["idx"]], entry["sample_idx"]
        ids, observed = gen["token_ids"][sample], gen["environment_masks"][sample]
        logprobs = oracle.chosen(oracle.logits(network, gen["prompts"][sample], ids).log_softmax(-1), ids)
        counted = logprobs[torch.tensor(observed) == 0][: -1 if gen["finish_reasons"][sample] == "stop" else None]
        assert (entry["n_tokens"], entry["ce"]) == (len(counted), pytest.approx(-float(counted.mean()), abs=0.05))


def test_takeover_goes_on_in_the_environment_and_no_cut_has_won_already(results):
    solo, takeover = (read_json(results / f"{name}.json") for name in ("solo", "takeover"))
    cuts = [(solo["gens"][gen["idx"]], cut) for gen in takeover["gens"] for cut in gen["cuts"] if cut["prefix_tokens"]]
    assert cuts
    for gen, cut in cuts:
        given = [each for each in cut["interaction"]["actions"] if each["author"] == "prefix"]
        rewards = cut["interaction"]["rewards"]
        assert rewards[: len(given)] == gen["interactions"][cut["sample_idx"]]["rewards"][: len(given)]
        assert sum(rewards[: len(given)]) < 1 and cut["correct"] == (sum(rewards) >= 1)


def test_results_can_be_regraded_and_shown_without_the_environment(played, results, tmp_path, open_page):
    before = tr.read_result(results / "solo.json")
    assert succeed(BIN / "tandem", "eval", "regrade", results).count("0 verdict(s) changed") == 2
    assert list(tr.read_result(results / "solo.json").reward) == list(before.reward)
    shown = succeed(BIN / "tandem", "show", played.run.path)
    assert all(f"[{author}]" in shown for author in ("senior", "junior", "environment"))
    succeed(BIN / "tandem", "report", results, "--out", page := tmp_path / "page.html")
    tab = open_page(page)
    tab.select_option("[name=phase]", "handoff")
    assert all(tab.locator(f"#list span.{author}").count() for author in ("senior", "junior", "environment"))
    assert all(text.startswith("so ") for text in tab.locator("#list .environment").all_inner_texts())


@pytest.mark.full
@pytest.mark.parametrize(
    ("arm", "changes"), [("tandem_grpo", {"ENGINE": "relay", "SCHEDULE": "word"}), ("vanilla_grpo", {})]
)
def test_the_relay_and_the_control_train_as_the_formula_says(brief, tmp_path, arm, changes):
    variables = in_game(tmp_path, brief, "Marked", TRAIN_FILES="", VAL_FILES="", TEST_FILES="", **changes)
    trained, _ = train(variables | ({} if changes else {"JUNIOR_MODEL": ""}), arm=arm)
    assert reference.relative_error(brief[0], trained, 2) < 0.01
    assert trained.metrics()[0]["environment/turns_per_rollout"] > 2
    require_one_author_between_marks(read_lines(trained.rollouts_file(1)), brief[0])


@pytest.mark.full
def test_a_run_whose_episodes_end_in_one_turn_is_stopped(brief, tmp_path):
    variables = in_game(tmp_path, brief, MAX_TURNS=1, TOTAL_STEPS=3)
    result = run("bash", "train/tandem_grpo.sh", *FLOAT32, "tandem.team.max_steps_without_junior=2", **variables)
    assert result.returncode and "No rollout has had both authors for 2 steps" in result.stdout + result.stderr


@pytest.mark.full
def test_ctrl_c_closes_every_instance(brief, tmp_path):
    (held := tmp_path / "held").mkdir()
    with Launch(in_game(tmp_path, brief, "HoldsFiles", HELD=held)) as launch:
        launch.wait_until(lambda: launch.run.log_file.exists() and len(list(held.iterdir())) == 24)
        launch.launcher.send_signal(signal.SIGINT)
        ending = launch.ending(60)
    assert (ending.status, ending.survivors, list(held.iterdir())) == (130, [], [])


@pytest.mark.full
def test_rollout_and_a_team_play_in_the_environment(brief, tmp_path):
    names = ["--senior", brief[0].name, "--junior", brief[1].name]
    sizes = [
        "--schedule",
        "bernoulli",
        "--limit",
        "8",
        "--n",
        "4",
        "--max-tokens",
        "96",
        "--out",
        tmp_path / "out.jsonl",
    ]
    assert "[environment]so " in succeed(BIN / "tandem", "rollout", *names, *sizes, RL_ENV=f"{GAMES}:Marked")
    require_three_authors(read_lines(tmp_path / "out.jsonl"))
    require_one_author_between_marks(read_lines(tmp_path / "out.jsonl"), brief[0])  # on the paired engine
    (tmp_path / "team.py").write_text(TEAM)
    printed = succeed(sys.executable, tmp_path / "team.py", brief[0].name, brief[1].name, f"{GAMES}:Parity", tmp_path)
    assert (
        "['environment', 'junior', 'senior']" in printed and "['handoff', 'legibility', 'solo', 'takeover']" in printed
    )


TEAM = """
import sys, tandem_rlvr as tr
if __name__ == "__main__":
    senior, junior, environment, out = sys.argv[1:]
    with tr.Team(senior, junior, environment=environment, log=f"{out}/log") as team:
        responses = team.sample(tr.read_problems("environment")[:8], max_tokens=96)
        print(sorted({author for each in responses for author in each.authors}))
        print(sorted(team.evaluate("environment", f"{out}/results", n=2, max_tokens=96, limit=6)))
"""


def guessing(folder, environment):
    sizes = {"TOTAL_STEPS": 2, "SAVE_FREQ": 1, "TEST_FREQ": 0, "ROLLOUT_N": 4, "MAX_RESPONSE": 96, "MAX_PROMPT": 256}
    return {"PROFILE": "cpu", "CKPT_DIR": folder / "run", "RL_ENV": environment, "ROLLOUT_TEMP": 1.0} | sizes


def require_trained_on_guesses(trained):
    records, model = (
        [each for step in (1, 2) for each in read_lines(trained.rollouts_file(step))],
        Model.find(CPU_MODEL),
    )
    require_three_authors(records)
    observed = [[t for t, mask in zip(r["token_ids"], r["environment_mask"], strict=True) if mask] for r in records]
    assert any(word in model.text(ids) for ids in observed for word in ("higher", "lower"))
    assert any(row["actor/grad_norm"] > 0 for row in trained.metrics())


@pytest.mark.full
def test_the_135m_model_trains_on_the_guessing_game_from_a_file(tmp_path):
    succeed("bash", "train/tandem_grpo.sh", **guessing(tmp_path, "examples/guess.py:Guess"))
    require_trained_on_guesses(RunFolder(tmp_path / "run"))


@pytest.mark.full
def test_and_through_openenv_where_a_dead_server_stops_it_and_it_resumes(openenv_python, tmp_path):
    with Served(openenv_python, sessions=8) as first:
        variables = guessing(tmp_path, first.url) | {"RL_ENV_TIMEOUT": 15, "TOTAL_STEPS": 3}
        with Launch(variables, usual=()) as launch:
            launch.wait_for_step(1)
            first.__exit__()
            ending = launch.ending(900)
    assert ending.status and "cannot be reached" in ending.printed and not ending.survivors
    with Served(openenv_python) as second:
        assert "Resuming after step" in succeed("bash", "train/tandem_grpo.sh", **variables | {"RL_ENV": second.url})
    require_trained_on_guesses(RunFolder(tmp_path / "run"))


@pytest.mark.full
def test_the_smoke_checks_two_steps_run_in_an_environment(brief, tmp_path):
    script = "import sys, pathlib; from tandem_rlvr.studies.smoke.training import check_training as check\n"
    script += "check('tandem_grpo', pathlib.Path(sys.argv[1]), print)"
    assert "nats a token" in succeed(sys.executable, "-c", script, tmp_path / "smoke", **in_game(tmp_path, brief))
