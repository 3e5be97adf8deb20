"""The data that STV and ViL build, from scripted samples, and their settings."""

import asyncio
from dataclasses import replace
from itertools import cycle, islice
from types import SimpleNamespace

import pytest

from tandem_rlvr import BENCHMARK_COLUMN, Grade, Sample, TandemError, grade
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.recipes import stv
from tandem_rlvr.recipes.stv.dialogue import Feedback, grade_of_verdict
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.text import gives_away
from tandem_rlvr.training.config.checks import check_settings
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.config.roles import variables_to_watch
from tests.support.commands import write_lines
from tests.support.episodes import response
from tests.support.scripted import box

NO, YES = "VERDICT: INCORRECT\nFEEDBACK: step two", "VERDICT: CORRECT\nFEEDBACK: None"


def problem(question, index=0, **more):
    return math.problem("s", index, math.prompt(question), "1", **more)


HELD_OUT = [problem(f"never {word}", n) for n, word in enumerate("abcd", 10)]


class Scripted:
    """A solver's answers are by the first word of a problem. The gold is always 1."""

    def __init__(self, settings, verifier=lambda chat: NO):
        self.settings, self.figures, self.verifier = settings, {}, verifier
        self.answers = {"never": [2], "seldom": [2] * 9 + [1], "often": [1, 2], "mostly": [3, 2, 3], "odd": range(99)}

    def report(self, what, count):
        self.figures[what] = count

    async def sample(self, stage, by, problems, n, temperature, max_tokens):
        return (self._samples(by, each, n) for each in problems)

    def _samples(self, by, asked, n):
        if by == "verifier":
            return [Sample(self.verifier(asked.messages[0]["content"]), None)]
        answers = [1] if by == "reference" else self.answers[asked.question.split()[0]]
        texts = (f"{by} {place} {box(answer)}" for place, answer in enumerate(islice(cycle(answers), n)))
        return [Sample(text, grade(text, asked).correct if asked.answer else None) for text in texts]


@pytest.fixture
def built(resolved):
    def built(name, problems, *overrides, held_out=HELD_OUT, verifier=lambda chat: NO, **variables):
        sampler = Scripted(resolved(name, *overrides, BASE_MODEL="any", **variables), verifier)
        numbered = [replace(each, index=index) for index, each in enumerate(problems)]
        return *asyncio.run(find_recipe(name).build_rows(numbered, held_out, sampler)), sampler.figures

    return built


def test_easy_problems_are_left_out_and_the_test_is_apart_from_validation_and_training(built):
    twin = "never was a problem so much like another one"
    problems = [problem(text, reference="So it is.") for text in (twin, "seldom x", "often y")]
    held_out = [*HELD_OUT, problem(f"{twin} again", 20)]
    train, validation, test, figures = built("stv", problems, "recipe.attempts=10", held_out=held_out)
    assert [(row.columns[BENCHMARK_COLUMN], row.answer) for row in train] == [
        ("hardest", "INCORRECT"),
        ("hard", "CORRECT"),
        ("hard", "INCORRECT"),
    ]
    assert [each.id for each in test] == ["s/10", "s/11"]
    assert [row.columns["problem_id"] for row in validation] == ["s/12", "s/13"]
    assert figures["held-out problems dropped as near-duplicates of training problems"] == 1


@pytest.mark.parametrize("writer", ["", "teacher"])
def test_a_reference_is_the_files_else_the_generators_else_the_named_models(built, writer):
    problems = [
        problem("seldom a", reference="Add them."),
        problem("seldom b"),
        problem("never z", reference=r"$\boxed{1}$"),
    ]
    train, _, _, figures = built("stv", problems, REFERENCE_MODEL=writer)
    expected = ["Add them.", f"generator 9 {box(1)}", *[f"reference 0 {box(1)}"] * bool(writer)]
    assert [row.reference for row in train] == expected
    assert figures["training problems dropped for lack of a reference"] == (not writer)
    assert not any(row.reference in row.messages[0]["content"] for row in train)


def test_without_labels_the_majority_is_the_truth(built):
    problems = [each.without_answer() for each in (problem("mostly a"), problem("odd b"))]
    train, validation, test, figures = built("stv_label_free", problems)
    assert [(row.answer, box(3) in row.messages[0]["content"]) for row in train] == [
        ("CORRECT", True),
        ("INCORRECT", False),
    ]
    assert {row.reference for row in train} == {f"generator 0 {box(3)}"}
    assert figures["training problems dropped, as no two solutions agree"] == 1
    assert {row.answer for row in validation} == {"INCORRECT"} and len(test) == 2  # these have their answers


def test_vil_keeps_rejected_attempts_and_may_fill_up_or_avoid_leaks(built):
    def verifier(chat):
        place = int(chat.split("generator ")[1].split()[0])
        return {0: f"{NO}, as it is 1.", 1: NO, 2: "Hm"}.get(place, YES)

    def rows(*overrides):
        train = built("vil", [problem("never z")], *overrides, verifier=verifier, VERIFIER_MODEL="v")[0]
        assert all([message["role"] for message in row.messages] == ["user", "assistant", "user"] for row in train)
        return [(row.columns["leaks"], Feedback.notice in row.messages[2]["content"]) for row in train]

    assert sorted(rows()) == [(False, False), (True, False)]
    assert rows("recipe.fill_with_accepted=true")[2:] == [(False, True)]
    for seed in range(4):
        assert rows("recipe.avoid_leaks=true", "recipe.per_problem=1", f"tandem.data_seed={seed}") == [(False, False)]


@pytest.mark.parametrize(
    ("name", "question", "cause"),
    [
        ("stv", "often a", "Raise that from 0.2"),
        ("stv", "never z", "`solution` column"),
        ("vil", "never z", "rejected no"),
    ],
)
def test_a_stage_that_leaves_nothing_says_why(built, name, question, cause):
    with pytest.raises(TandemError, match=cause):
        built(name, [problem(question)], verifier=lambda chat: YES)


@pytest.mark.parametrize(
    ("text", "reward"),
    [(NO, 1), (YES, 0), ("verdict: incorrect\nfeedback: None", 1), ("VERDICT: INCORRECT\nFEEDBACK: ", 0), ("Hm", 0)],
)
def test_the_reward_needs_the_true_verdict_and_a_filled_field(text, reward):
    assert grade_of_verdict(replace(problem("a"), answer="INCORRECT"), text).reward == reward


@pytest.mark.parametrize(
    ("feedback", "gold", "leaks"),
    [
        *((text, "12", True) for text in ("It is 12.", "Not 11 but $12$", "12, I think")),
        *((text, "12", False) for text in ("112", "12.5", "3.12", "-12", "12,000", "x12", None)),
        (r"It is \frac{1} {2}", r"\frac{1}{2}", True),
    ],
)
def test_feedback_gives_the_answer_away_only_by_stating_it(feedback, gold, leaks):
    assert gives_away(feedback, gold) == leaks


def test_a_row_of_dapo_is_read_with_its_answer(tmp_path):
    row = {"prompt": "Find x.", "solution": "34", "data_source": "math_dapo", "ability": "MATH"}
    row |= {"source_prompt": [{"role": "user", "content": "Solve it. Find x."}], "extra_info": {"index": "9a9b-6eb4"}}
    (found,) = read_problems(str(write_lines(tmp_path / "d.jsonl", [row | {"reward_model": {"ground_truth": "34"}}])))
    assert (found.question, found.answer) == ("Find x.", "34")


@pytest.mark.parametrize(("name", "lengths", "epochs"), [("stv", (4096, 512), 8), ("vil", (8192, 4096), 32)])
def test_a_gpu_gets_the_papers_settings(dry_run, name, lengths, epochs):
    settings = dry_run(name, PROFILE="two-gpu", HF_HUB_OFFLINE=1, VERIFIER_MODEL="Qwen/Qwen3-8B")
    data, actor = settings.data, settings.actor
    assert (settings.model.path, data.train_files, settings.trainer.total_epochs) == ("Qwen/Qwen3-8B", "dapo", epochs)
    assert (data.train_batch_size, actor.ppo_mini_batch_size, settings.rollout.n) == (16, 16, 8)
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.optim.lr, actor.optim.lr_warmup_steps) == (
        0.2,
        0.35,
        1e-6,
        10,
    )
    assert (data.max_prompt_length, data.max_response_length) == lengths
    assert (settings.distills, actor.use_kl_loss) == (name == "stv", name == "vil")


def test_each_variable_names_the_model_of_its_role(resolved, capsys):
    named = {"BASE_MODEL": "base", "VERIFIER_MODEL": "judge"}
    found = [resolved(name, **named) for name in ("stv", "vil", "vanilla_grpo")]
    expected = [("judge", {"generator": "base"}), ("base", {"verifier": "judge"}), ("base", {})]
    assert [(each.model.path, {name: role.model for name, role in each.roles.items()}) for each in found] == expected
    check_environment("train", of_roles=variables_to_watch(find_recipe("vanilla_grpo")))
    assert "does not read VERIFIER_MODEL" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("stv", "recipe.mixture=1.5", "less than or equal to 1"),
        ("stv", "recipe.hard_below=0", "greater than 0"),
        ("stv", "recipe.attempts=0", "greater than or equal to 1"),
        ("stv", "tandem.online=true", "cannot be online"),
        ("stv", "algorithm.filter_groups.enable=true", "all wrong"),
        ("stv", "actor_rollout_ref.model.use_fused_kernels=true", "packed logits"),
        ("stv", "actor_rollout_ref.actor.ulysses_sequence_parallel_size=2", "packed logits"),
        ("stv", "reward.custom_reward_function.name=random_reward", "leave REWARD"),
        ("vil", "recipe.rounds=3", "needs VERIFIER_MODEL"),
        ("vil", "tandem.distill_weight=1", "has no teacher"),
        ("vanilla_grpo", "roles.verifier.model=x", "no setting roles.verifier.model"),
    ],
)
def test_bad_settings_are_refused(resolved, name, given, cause):
    with pytest.raises(TandemError, match=cause):
        check_settings(resolved(name, given), recipe := find_recipe(name), recipe.defaults_for("cpu", {}))


def test_vils_control_solves_afresh_each_problem_that_vil_revises_and_as_often(built):
    problems = [problem(text) for text in ("never x", "never accepted", "seldom y")]
    given = {"verifier": lambda chat: YES if "never accepted" in chat else NO, "VERIFIER_MODEL": "any"}
    (revising, *_), (control, *_) = (built("vil", problems, f"recipe.revise={each}", **given) for each in (True, False))
    assert [row.question for row in control] == [row.question for row in revising] == ["never x"] * 3 + ["seldom y"] * 3
    assert {len(row.messages) for row in control} == {1}


def test_on_gpus_vils_control_cannot_get_another_length_unasked(resolved):
    with pytest.raises(TandemError, match="same VERIFIER_MODEL, or set TOTAL_STEPS"):
        resolved("vil", "recipe.revise=false", PROFILE="two-gpu")
    draft = Draft(find_recipe("vil"), ["recipe.revise=false", "trainer.total_training_steps=17984"])
    draft.settle_length(3000)
    assert draft.settings().trainer.total_training_steps == 17984


def test_problems_that_come_binned_are_not_binned_again(built):
    def binned(problems):
        return [replace(each, columns={"level": 4 + n % 2}) for n, each in enumerate(problems)]

    problems = binned([problem(text, reference="So it is.") for text in ("often x", "often y")])
    train, _, test, _ = built("stv", problems, "recipe.bin_column=level", held_out=binned(HELD_OUT))
    assert [row.columns[BENCHMARK_COLUMN] for row in (*train, *test)] == list("445545")
    with pytest.raises(TandemError, match=r"names no bin there\. Its other columns are \['level'\]"):
        built("stv", problems, "recipe.bin_column=bin", held_out=binned(HELD_OUT))


def test_stvs_policy_weight_scales_the_advantages_and_leaves_the_rewards(resolved, monkeypatch):
    async def verifications(cast):
        return [response(NO, grade=Grade(reward, bool(reward))) for reward in (1.0, 0.0, 0.0, 0.0)]

    async def grades(responses):
        return [each.grade for each in responses]

    monkeypatch.setattr(stv, "_verifications", verifications)
    cast = SimpleNamespace(settings=resolved("stv", "recipe.policy_weight=0.5"), grade=grades)
    rows = asyncio.run(stv.episode(problem("x", columns={"attempt_score": 0}), cast, 1))
    assert [(row.reward, row.advantage) for row in rows] == [(1, 0.375), *[(0, -0.125)] * 3]
