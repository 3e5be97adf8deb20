"""What is refused before any engine starts, and the defaults that follow from an environment."""

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.data.sets import from_environment
from tandem_rlvr.tasks.environments.environment import load_environment
from tandem_rlvr.tasks.environments.launch_check import checked
from tandem_rlvr.training.launch.preflight import Preflight
from tandem_rlvr.training.progress.health import EnvironmentWatch
from tests.support.commands import write_lines

GUESS = CHECKOUT / "examples/guess.py"
STEP = "    def step(self, text): return '', 0, True\n"


@pytest.fixture
def plan(monkeypatch, tmp_path):
    def planned(recipe="tandem_grpo", **variables):
        for name, value in (
            {"PROFILE": "cpu", "RL_ENV": f"{GUESS}:Guess", "CKPT_DIR": tmp_path / "run"} | variables
        ).items():
            monkeypatch.setenv(name, str(value))
        return Preflight(dry=True).plan(recipe, [])

    return planned


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("X = 1", "has no E"),
        ("E = object()", "must be a class, a function or a list of functions"),
        ("class E: pass", r"needs a method reset\(self, problem, seed\)"),
        ("class E:\n    def reset(self, seed): pass", r"needs a method reset\(self, problem, seed\)"),
        ("class E:\n    def reset(self, problem, seed): pass", r"needs a method step\(self, text\)"),
        (f"class E:\n    tools = []\n{STEP}", "both `tools` and `step`"),
        (f"class E:\n    action_marks = '[]'\n    def reset(s, p, seed): pass\n{STEP}", "must be two texts"),
        (f"class E:\n    def reset(s, p, seed): return 3\n{STEP}", "returned 3 from reset, where text or None"),
        (f"class E:\n    def reset(s, p, seed): pass\n{STEP}", "no text from reset.*TRAIN_FILES"),
        (f"class E:\n    def reset(s, p, seed): return 'a ' * 200\n{STEP}", "there is room for 100"),
        (f"class E:\n    def reset(s, p, seed): return 'a' * 10**8\n{STEP}", "100,000,000 characters"),
        (f"class E:\n    def __init__(s, n): pass\n    def reset(s, p, seed): pass\n{STEP}", "in its constructor"),
        ("def E(a: int): pass", "needs a docstring"),
        ("def E(a): 'Do.'", "The argument a of the tool E needs a name and a type"),
        ("def E(*a: int): 'Do.'", "needs a name and a type"),
        ("import io\ndef E(a: io.StringIO): 'Do.'", "cannot be described in JSON"),
        ("E = []", "one or more functions"),
        ("1 +", "does not load: SyntaxError"),
    ],
)
def test_a_faulty_file_is_refused_by_its_cause(smol, tmp_path, source, message):
    (tmp_path / "e.py").write_text(source)
    with pytest.raises(TandemError, match=message):
        checked(load_environment(f"{tmp_path}/e.py:E"), from_environment.problems("train"), smol, 100)


@pytest.mark.parametrize(
    "reference", ["guess", "guess.py", "http://localhost:1", "ws://", "ws://a:b@localhost:1", "ws://localhost:x"]
)
def test_a_value_that_names_no_environment_is_refused(reference):
    with pytest.raises(TandemError, match="ws://HOST:PORT"):
        load_environment(reference)


def test_a_secret_that_ignores_the_seed_is_found_though_the_opening_is_the_same(smol, tmp_path):
    (tmp_path / "e.py").write_text(GUESS.read_text().replace("random.Random(seed)", "random"))
    problems = from_environment.problems("train")
    with pytest.raises(TandemError, match="ignores its seed"):
        checked(load_environment(f"{tmp_path}/e.py:Guess"), problems, smol, 100)
    assert checked(load_environment(f"{tmp_path}/e.py:Guess", checks_seed=False), problems, smol, 100).name == "Guess"


def test_an_environment_needs_no_problem_file_and_hands_over_by_turns(plan):
    found = plan()
    assert (found.settings.team.schedule.name, found.settings.tandem.max_turns) == ("turn", 16)
    numbers = [
        {each.index for each in some} for some in (*found.data.problems.values(), from_environment.problems("test"))
    ]
    assert len(set.union(*numbers)) == sum(map(len, numbers)) == 4096 + 32 + 256
    assert plan(SCHEDULE="word").settings.team.schedule.name == "word"
    assert plan("listener", SCHEDULE="").environment.name == "Guess"


def test_rows_with_one_question_are_told_apart_by_their_other_columns(plan, tmp_path):
    file = write_lines(tmp_path / "games.jsonl", [{"problem": "Guess.", "secret": n} for n in range(60)])
    problems = plan(TRAIN_FILES=file).data.problems
    assert sorted(each.columns["secret"] for some in problems.values() for each in some) == list(range(60))
    assert set(problems) == {"train", "validation", "test"} and problems["train"][0].messages[0]["content"] == "Guess."


def test_python_keeps_the_maths_problems_and_needs_the_sandbox(plan):
    found = plan("ttrl", RL_ENV="python", POLICY_MODEL="HuggingFaceTB/SmolLM2-135M-Instruct")
    assert found.data.tasks == {"math"} and "seccomp" in found.isolation["sandbox"]
    assert [each.name for each in found.recipe.evaluations_for(found.settings)] == ["solo"]


@pytest.mark.parametrize(
    ("recipe", "variables", "message"),
    [
        ("tandem_grpo", {"RL_ENV": "none", "SCHEDULE": "turn"}, "without RL_ENV a rollout has only one"),
        ("tandem_grpo", {"MAX_TURNS": 0}, "MAX_TURNS.* cannot be 0"),
        ("tandem_grpo", {"TASK": f"{CHECKOUT}/tests/support/agent.py:Even"}, "TASK would have no effect"),
        ("tandem_grpo", {"REWARD": "composite"}, "goes by an answer's form"),
        ("tandem_grpo", {"RL_ENV": "python", "TRAIN_FILES": "environment"}, "makes for itself"),
        ("ttrl", {}, "gives rewards of its own"),
        *((name, {"RL_ENV": "python"}, "RL_ENV") for name in ("coverrl", "tango", "stv", "vil")),
    ],
)
def test_settings_that_cannot_go_with_an_environment_are_refused(plan, recipe, variables, message):
    with pytest.raises(TandemError, match=message):
        plan(recipe, **variables)


def test_rare_faults_are_left_out_with_a_warning_and_common_ones_stop_the_run():
    said = []
    watch = EnvironmentWatch(0.05, said.append)
    for _ in range(20):
        watch.add([None] * 31 + ["It hung."])
    assert len(said) == 20 and "left out 1 group(s) whose environment failed. It hung." in said[0]
    with pytest.raises(TandemError, match=r"It broke\.\nThe environment has failed in 16 of the last 256 groups"):
        watch.add(["It broke."] * 8)
