"""The recipe protocol, on made-up writers. test_own_recipe.py trains with one."""

import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tandem_rlvr import Grade, TandemError
from tandem_rlvr.cli import main
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.sampling.cast import Member
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.backend.step_sampler import StepSampler
from tests.support.episodes import PROBLEM, Letters, SeedWriter, examples_in

HEAD = "from tandem_rlvr import *\nroles = {'policy': Trained()}\n"
EMPTY = "async def episode(problem, cast, step): return []\n"


def recipe_file(folder, source):
    (folder / "mine.py").write_text(source)
    return folder / "mine.py"


def with_body(folder, body):
    start = "async def episode(problem, cast, step):\n    a, b = await cast.write('policy', n=2)\n"
    return recipe_file(folder, HEAD + start + textwrap.indent(body, "    "))


@pytest.fixture
def draw(resolved):
    async def parity(response):
        return Grade(float(response.seed % 2), False)

    def draw(name, delay=lambda seed: 0, **variables):
        settings, recipe = resolved(name, **variables), find_recipe(str(name))
        limits = settings.data.max_prompt_length, settings.data.max_response_length
        members = {
            role: Member(Letters(), SeedWriter([int(each.kind == "trained")] * 3, delay), each.kind, *limits)
            for role, each in recipe.roles.items()
        }
        in_turns = {(recipe.senior_role, recipe.junior_role): SeedWriter([1, 0, 1], delay)}
        loop = StepSampler(settings, recipe, SimpleNamespace(members=members, in_turns=in_turns), parity, parity)
        trained, sampled = loop.draw(3, lambda count: [replace(PROBLEM, index=n % 3) for n in range(count)])
        records = [record for episode in sampled for record in episode.records({})]
        return SimpleNamespace(trained=trained, sampled=sampled, records=records)

    return draw


@pytest.mark.parametrize(
    ("name", "variables", "weights"),
    [
        ("tandem_grpo", {}, [1, 0, 1]),
        ("tandem_grpo", {"JR_TKN_WEIGHT": 0.3}, [1, 0.3, 1]),
        ("vanilla_grpo", {}, [1, 1, 1]),
    ],
)
def test_a_built_in_recipe_gives_one_group_with_the_seeds_of_the_first_release(draw, name, variables, weights):
    first, _, _, again = draw(name, **variables).trained
    assert (list(first.groups), list(again.groups)) == (["s/0/solve"], ["s/0#1/solve"])
    assert [row.response.seed for row in first.rows + again.rows] == [rollout_seed(0, 3, "s/0", n) for n in range(16)]
    assert all(row.token_weights == weights for row in first.rows)


def test_records_do_not_depend_on_which_response_ends_first(draw, tmp_path):
    body = "later = await asyncio.gather(*(twice(cast, each) for each in (a, b)))\nreturn [Row(a, 0), Row(b, 1)]\n"
    file = with_body(tmp_path, body)
    file.write_text(
        file.read_text() + "import asyncio\nasync def twice(cast, parent):\n    for _ in range(2):\n"
        "        await cast.write('policy', n=1, parent=parent, role='verify')\n"
    )
    one, other = (draw(file, delay).records for delay in (lambda seed: seed % 7, lambda seed: seed % 11))
    assert one == other and len({record["id"] for record in one}) == len(one) == 4 * 6
    assert [record["reward"] for record in one[:6]] == [0, 1, None, None, None, None]
    assert {record["parent"] for record in one[2:6]} == {record["id"] for record in one[:2]}


def test_a_frozen_role_may_write_alone(draw, tmp_path):
    body = "(c,) = await cast.write('critic', n=1)\n"
    body += "return [Row(a, 0), Row(b, 1), Row(c, 2, None, notes={'verdict': True})]"
    file = with_body(tmp_path, body)
    file.write_text(file.read_text() + "\nroles['critic'] = Frozen()")
    record = draw(file).records[2]
    assert (record["senior_mask"], record["reward"], record["verdict"], record["group"]) == ([0] * 3, 2, True, None)


def test_a_prompt_that_outgrows_its_limit_is_counted(draw, tmp_path):
    episodes = draw(recipe_file(tmp_path, examples_in("EXTENDING.md")[0]), MAX_PROMPT=140).trained
    assert sum(episode.overlong_prompts for episode in episodes) >= 3
    assert {len(episode.rows) for episode in episodes} == {8}


def test_a_step_without_rows_samples_again_up_to_its_bound(draw, tmp_path):
    with pytest.raises(TandemError, match=r"no row to train on for 12 problems.*raise MAX_GEN_BATCHES from 3"):
        draw(recipe_file(tmp_path, HEAD + EMPTY), MAX_GEN_BATCHES=3)
    late = with_body(tmp_path, "seen.append(1)\nreturn [Row(a, 0), Row(b, 1)] if len(seen) == 6 else []")
    late.write_text(late.read_text() + "\nseen = []")
    step = draw(late)
    assert (len(step.trained), len(step.sampled)) == (1, 8)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "None, where a list of Row is needed"),
        ("return [Row(a, 0), Row(b, 1, 'other')]", "a group of one row, s/0/solve"),
        ("return [Row(a, 0), Row(a, 1)]", "a response twice"),
        ("return [Row(a, 0), Row(b, float('nan'))]", "no finite number"),
        ("return [Row(a, 0), Row(b, (await cast.grade([b]))[0])]", "no finite number"),
        ("return [Row(a, 0), Row(b, 1, weights=[1])]", "1 weights for a response of 3 tokens"),
        ("return [Row(a, 0), Row(b, 1, weights=[1, -1, 1])]", "negative"),
        ("return [Row(a, 0), Row(b, 1, notes={'text': ''})]", "a key of the record itself"),
        ("return [Row(a, 0), Row(b, 1, notes={'who': a})]", "not JSON"),
        ("await cast.write('junior')", r"which are \['policy'\]"),
        ("return [Row(a, 0), Row((await cast.write('policy', n=1, temperature=0))[0], 1)]", "at temperature 0"),
        ("await cast.write('policy', n=1, seed=a.seed)\nreturn []", "share a `seed`"),
        ("await cast.write('policy', prefix='So')", "must be token ids"),
        ("await cast.write('policy', prefix=[1] * 97)", "prefix of 97 tokens, over the budget of 96"),
        ("await cast.write('policy', max_tokens=97)", "over MAX_RESPONSE=96"),
        ("1 / 0", r"mine failed on s/0: ZeroDivisionError.* \(mine.py, line 5\)"),
    ],
)
def test_a_faulty_episode_stops_the_run_with_its_cause(draw, tmp_path, body, message):
    with pytest.raises(TandemError, match=message):
        draw(with_body(tmp_path, body))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", "does not load: SyntaxError"),
        (EMPTY, "needs `roles`"),
        (HEAD + EMPTY + "roles['second'] = Trained()", "needs `trains`"),
        (HEAD + EMPTY + "roles['base'] = Helper()", "further role named base"),
        (HEAD + EMPTY + "roles['my judge'] = Helper()", "must be a word"),
        (HEAD + EMPTY + "gpu_defaults = {}", "make `defaults` a function"),
        (HEAD + EMPTY + "def diagnose(rows): ...", "return a StepSummary"),
        (HEAD + EMPTY + "Options = dict", "subclass of pydantic"),
        (HEAD + EMPTY + "evaluations = ['legibility']", "validates by its first evaluation"),
        (HEAD + EMPTY + "evaluations = ['solo', 'tool']", "needs an episode for its evaluation tool"),
        (HEAD + EMPTY + "evaluations = [Evaluation('solo', episode)]", "would pass for the built-in"),
        (HEAD + EMPTY + "evaluations = ['handoff']", "needs a junior"),
        (HEAD + EMPTY.removeprefix("async "), "async def episode"),
        (HEAD + "async def episode(problem): ...", "an async function of problem, cast, step"),
        (HEAD + EMPTY + "def advantages(rows, state): ...", "function of groups, step, settings, state"),
        (
            HEAD + EMPTY + "defaults = {'data.train_batchsize': 2}",
            "recipe mine sets. Did you mean data.train_batch_size",
        ),
        (HEAD + EMPTY + "defaults = {'data.train_batch_size': 2.5}", "TRAIN_BATCH .* cannot be 2.5"),
        (HEAD + EMPTY + "def check(settings): raise TandemError('Not today.')", "Not today"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_starts(start, tmp_path, source, message):
    with pytest.raises(TandemError, match=message):
        start(arm=recipe_file(tmp_path, source))


def test_a_junior_weight_that_a_recipe_does_not_read_is_refused(start, tmp_path):
    with pytest.raises(TandemError, match="JR_TKN_WEIGHT would have no effect"):
        start(arm=recipe_file(tmp_path, HEAD + EMPTY + "roles['junior'] = Frozen()"), JR_TKN_WEIGHT=0.5)


def test_a_recipes_file_may_move_but_neither_it_nor_its_settings_may_change(start, tmp_path):
    source = HEAD + EMPTY + "defaults = {'recipe.bonus': 1, 'trainer.total_training_steps': 7}\n"
    run, _ = start(arm=recipe_file(tmp_path, source), TOTAL_STEPS="")
    assert run.description()["settings"]["trainer"]["total_training_steps"] == 7
    run.append_metrics({"step": 1})
    (tmp_path / "moved").mkdir()
    start(arm=recipe_file(tmp_path / "moved", source))
    run.append_metrics({"step": 1})
    with pytest.raises(TandemError, match=r"recipe\.bonus: was 1, now 2\n  the recipe: was a file with hash"):
        start("recipe.bonus=2", arm=recipe_file(tmp_path, source + "# another"))
    run.append_metrics({"step": 1})
    start("tandem.accept_changed_recipe=true", arm=recipe_file(tmp_path, source + "# another"))
    assert [each["until_step"] for each in run.description()["earlier_recipes"]] == [0]


TYPED = """from pydantic import BaseModel, Field
roles |= {"judge": Helper(), "generator": Helper(optional=True)}
class Options(BaseModel):
    tries: int = Field(2, ge=1, description="how often it may try")
def defaults(device, asked):
    return {"recipe.tries": 3 if device == "cpu" else 5, "roles.policy.lr": asked.get("recipe.tries", 1) / 1000}
"""


def test_options_are_typed_and_listed_with_the_roles_in_help(start, tmp_path, capsys):
    file = recipe_file(tmp_path, HEAD + EMPTY + TYPED)
    for given, cause in (("0", "greater than or equal to 1"), ("1.5", "a valid integer")):
        with pytest.raises(TandemError, match=f"recipe.tries cannot be {given}: it should be {cause}"):
            start(f"recipe.tries={given}", arm=file)
    main(["train", str(file), "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    assert "recipe.tries how often it may try; default: 5, on a CPU 3" in shown
    assert "JUDGE_MODEL the helper role judge" in shown and "JUDGE_LR" not in shown


def test_a_role_of_any_name_takes_its_variables_and_defaults_may_follow_the_users_settings(resolved, tmp_path):
    file = recipe_file(tmp_path, HEAD + EMPTY + TYPED)
    found = resolved(file, "recipe.tries=4", BASE_MODEL="base", JUDGE_MAX_RESPONSE=7, POLICY_MAX_PROMPT=50)
    assert {name: (role.model, role.max_response) for name, role in found.roles.items()} == {"judge": ("base", 7)}
    assert (found.actor.optim.lr, found.data.max_prompt_length, found.served_roles) == (0.004, 50, ["judge"])
    assert resolved(file, GENERATOR_MODEL="mine").roles["generator"].model == "mine"
    with pytest.raises(TandemError, match="POLICY_MAX_PROMPT and MAX_PROMPT are one setting"):
        resolved(file, MAX_PROMPT=60)


def test_a_misspelt_variable_of_a_role_is_refused(start, tmp_path):
    with pytest.raises(TandemError, match="Did you mean JUDGE_MODEL"):
        start(arm=recipe_file(tmp_path, HEAD + EMPTY + TYPED), JUDGE_MODLE="x")


def test_a_prefix_is_part_of_the_response_and_never_trained_on(draw, tmp_path):
    body = """c, d = await cast.write('policy', 'junior', n=2, prefix=[65, 66])
assert c.written_by == [None, None, 'policy', 'junior', 'policy'] and c.prompt_ids == a.prompt_ids
assert c.turns[0] == {'author': 'prefix', 'text': 'AB'} and c.handoffs == 2
(ended,) = await cast.write('policy', n=1, prefix=[65, 0])
assert (ended.token_ids, ended.finish_reason) == ([65, 0], 'stop')
assert await cast.score('junior', [ended]) == [[-65, 0]] != await cast.score('policy', [ended])
return [Row(c, 0), Row(d, 1, weights=[1] * 5)]"""
    file = with_body(tmp_path, body)
    file.write_text(file.read_text() + "\nroles['junior'] = Frozen()")
    step = draw(file)
    assert [row.token_weights for row in step.trained[0].rows] == [[0, 0, 1, 0, 1], [0, 0, 1, 1, 1]]
    assert (step.records[0]["prefix_length"], step.records[0]["writers"]) == (2, ("policy", "junior"))
    assert len({record["seed"] for record in step.records}) == len(step.records)
