"""Tango's formats, formulas, schedule, warnings and settings."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tandem_rlvr import Row, TandemError
from tandem_rlvr.recipes import tango
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.recipes.tango import watch as tango_watch
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.config.checks import check_settings
from tests.support.episodes import Letters, response

SOLUTION = steps.solution_of("abc", "1")
CHECK = steps.verification_of("xyz", [True, False, True])


@pytest.fixture
def settings(resolved):
    return lambda *overrides, **variables: resolved("tango", *overrides, **{"BASE_MODEL": "any"} | variables)


def solution(outcome, verdicts):
    """Six tokens, with a step to every two."""
    notes = {"step_ends": [1, 3, 5][: len(verdicts or "ab")], "step_verdicts": verdicts, "turn": "generator"}
    return Row(response(mask=[1] * 6), outcome, notes=notes)


def verification(outcome, verdict, reward=0.0, steps_judged=3):
    notes = {"verdict": verdict, "step_verdicts": [True] * steps_judged, "steps": 3, "outcome": outcome}
    return Row(response(role="verify"), reward, None, notes=notes, parts={"verification_format": 1})


def gains(groups, settings, step=3, state=None):
    return np.array([row.token_advantages for row in tango.advantages(groups, step, settings, state or {})])


WORKED = [[solution(1, [True, True]), solution(0, [True, False, False])]]


def test_the_specifications_worked_figures(settings):
    steps_alone, blended = gains(WORKED, settings("recipe.alpha=1")), gains(WORKED, settings())
    assert steps_alone[:, 0] == pytest.approx([1.6999, -1.6999], abs=1e-4)
    assert steps_alone[0] == pytest.approx([1.6999, 1.6999, 0.85, 0.85, 0, 0], abs=1e-4)
    assert pytest.approx(np.array([[0.7071, -0.7071]] * 6), abs=1e-4) == ((blended - 0.1 * steps_alone) / 0.9).T


def test_rloo_leaves_one_out_and_has_ten_times_the_step_term(settings):
    found = gains(WORKED, settings("algorithm.adv_estimator=rloo"))[:, 0]
    of_steps = 10 * 2 * (1 / 2 - 2 / 15) * 5 / 4
    assert found == pytest.approx([0.9 + 0.1 * of_steps, -0.9 - 0.1 * of_steps])


def test_reinforce_whitens_each_part_over_the_batchs_tokens(settings):
    chosen = settings("algorithm.adv_estimator=reinforce_plus_plus")
    parts = np.repeat([[1.0], [0]], 6, 1), np.repeat([[1, 1 / 2, 0], [-1 / 3, -2 / 3, -1 / 3]], 2, 1)
    expected = sum((part - part.mean()) / part.std(ddof=1) for part in parts) / 2
    assert gains([[row] for row in WORKED[0]], chosen) == pytest.approx(expected, abs=1e-6)
    assert (chosen.actor.entropy_coeff, chosen.actor.kl_loss_type) == (0, "mse")


def test_a_solution_without_verdicts_has_no_step_term_and_a_batch_without_any_is_unscaled(settings):
    found = gains([[*WORKED[0], solution(0, None)]], settings("recipe.alpha=1"))
    assert found[:, 0] == pytest.approx([1.6999, -1.6999, 0], abs=1e-4)
    assert gains([[solution(1, None), solution(0, None)]], settings())[0, 0] == pytest.approx(0.7071, abs=1e-4)


def test_the_papers_schedule_and_the_decay_of_alpha(settings):
    paper = settings("recipe.warm_up=40", TOTAL_STEPS=440)
    turns = "".join(tango.trains(step, paper)[0] for step in range(1, 441))
    assert turns == "v" * 40 + "gggv" * 100
    alphas = [tango.advantages(WORKED, 41, paper, {"generator_updates": g})[0].notes["alpha"] for g in (0, 150, 999)]
    assert alphas == pytest.approx([0.1, 0.01, 0.001])


@pytest.mark.parametrize(("ablation", "role"), tango.TRAINED_IN_ABLATION.items())
def test_an_ablation_trains_one_model_from_the_first_step(settings, ablation, role):
    chosen = settings(f"recipe.ablation={ablation}")
    assert {tango.trains(step, chosen) for step in range(1, 11)} == {role}
    assert bool(chosen.further_trained) == (ablation != "no_verifier")


def test_class_weights_start_at_the_first_counts_and_are_updated_before_use(settings):
    def batch(*outcomes):
        return [[verification(outcome, True, reward) for reward in (1, 0)] for outcome in outcomes]

    state = {"verifier_updates": 0}
    first = gains(batch(True, False, False, False, False), settings(), 1, state)[::2, 0]
    assert first / 0.7071 == pytest.approx([5 / 3, *[5 / 6] * 4], abs=1e-3) and state["class_counts"] == [8, 2]
    second = gains(batch(True, False), settings(), 2, state)[::2, 0]
    assert state["class_counts"] == pytest.approx([6.8, 2]) and second[0] / second[1] == pytest.approx(3.4**0.5)
    plain = gains(batch(True, False, False), settings("recipe.class_weights=false"), 1)
    assert abs(plain) == pytest.approx(0.7071, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "score"),
    [
        (SOLUTION, 1),
        (steps.solution_of("ab", "1"), 0.6),
        (steps.solution_of("", "1"), 0.2),
        (steps.solution_of("abc", " "), 0.2),
        (steps.solution_of("a", ""), 0),
        (steps.solution_of("abc", None), 0),
    ],
)
def test_a_solutions_format(text, score):
    assert steps.solution_format(text) == score


@pytest.mark.parametrize(
    ("text", "verdict", "judged", "score"),
    [
        (CHECK, False, 3, 1),
        (CHECK.lower().replace("boxed", "box").replace("}<", "}. <").replace("n>\\", "n>\n\\"), False, 3, 1),
        (f"Sure. {CHECK}", False, 3, 0),
        (CHECK.replace("</step>\n", "</step> and ", 1), False, 3, 0.6),
        (CHECK.replace("x \\boxed{CORRECT}", "x"), False, 2, 0.2),
        (steps.verification_of("", []), True, 0, 0.2),
        (CHECK.replace("n>\\boxed{INCORRECT}", "n>no"), None, 3, 0.2),
        (CHECK.partition("<final")[0], None, 3, 0),
    ],
)
def test_a_verifications_verdicts_and_format(text, verdict, judged, score):
    found = steps.Verification.read(text, SOLUTION, 3)
    assert (found.verdict, len(found.step_verdicts), found.format) == (verdict, judged, score)


def test_the_count_of_steps_is_not_held_against_the_verifier_of_a_shapeless_solution():
    assert steps.Verification.read(CHECK, "<step>a</step>", 1).format == 1


def test_a_steps_reward_goes_on_the_sampled_token_that_ends_it():
    written = replace(response(), token_ids=list(map(ord, SOLUTION)), tokenizer=Letters())
    assert steps.step_ends(written) == [found.end() - 1 for found in re.finditer("</step>", SOLUTION)]


@pytest.mark.parametrize(
    ("verdict", "judged", "sign"),
    [
        (lambda outcome: outcome, 3, None),
        (lambda outcome: False, 3, "collapsed to one verdict: it accepts 0%"),
        (lambda outcome: True, 3, "collapsed to one verdict: it accepts 100%"),
        (lambda outcome: outcome, 2, "step count seldom matches: in 0%"),
    ],
)
def test_a_verifier_that_collapses_or_miscounts_is_named(verdict, judged, sign):
    rows = [verification(outcome, verdict(outcome), steps_judged=judged) for outcome in [True, False] * 4]
    assert sign in tango_watch.warning_about(rows) if sign else tango_watch.warning_about(rows) is None


def test_one_verdict_on_solutions_of_one_kind_is_no_collapse():
    assert tango_watch.warning_about([verification(False, False)] * 20) is None


def test_what_would_be_plain_rl_has_its_cause():
    stepless = replace(WORKED[0][0], notes={"step_ends": []})
    assert "tandem warm-up" in tango_watch.fault_of([stepless])
    assert "VERIFIER_MAX_PROMPT" in tango_watch.fault_of(WORKED[0])
    assert "plain RL" in tango_watch.fault_of([*WORKED[0], verification(True, True, steps_judged=1)])
    assert tango_watch.fault_of([*WORKED[0], verification(True, True)]) is None


def test_a_gpu_gets_the_papers_settings(dry_run):
    found = dry_run("tango", PROFILE="two-gpu", HF_HUB_OFFLINE=1)
    assert (found.model.path, found.roles["verifier"].model) == ("Qwen/Qwen2.5-Math-7B", "Qwen/Qwen2.5-7B")
    for own, tokens in ((found, 2048), (found.of_role("verifier"), 4096)):
        assert (own.data.max_prompt_length, own.data.max_response_length) == (tokens, tokens)
        assert (own.data.train_batch_size, own.actor.ppo_mini_batch_size, own.rollout.n) == (256, 256, 5)
        assert (own.actor.optim.lr, own.actor.kl_loss_coef, own.actor.entropy_coeff) == (1e-6, 0.001, 0.001)


def test_the_default_cpu_run_passes_the_warm_up_and_two_cycles(dry_run):
    found = dry_run("tango", PROFILE="cpu")
    turns = "".join(tango.trains(step + 1, found)[0] for step in range(found.trainer.total_training_steps))
    assert re.fullmatch("v+(gggv){2,}", turns)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("recipe.alpha=2", "recipe.alpha cannot be 2: .* less than or equal to 1"),
        ("recipe.ablation=frozen", "recipe.ablation cannot be frozen: .*no_verifier"),
        ("recipe.generator_steps=0", "greater than or equal to 1"),
        ("recipe.warm_up=10", "generator would never train"),
        ("tandem.examples=2", "EXAMPLES"),
        ("algorithm.filter_groups.enable=true", "DYNAMIC_SAMPLING"),
    ],
)
def test_bad_settings_are_refused(settings, given, cause):
    with pytest.raises(TandemError, match=cause):
        check_settings(settings(given), recipe := find_recipe("tango"), recipe.defaults_for("cpu", {}))


@pytest.mark.parametrize(
    ("given", "updates"),
    [
        (["recipe.ablation=no_verifier"], 300),
        (["recipe.ablation=frozen_verifier"], 300),
        (["recipe.ablation=frozen_generator"], 140),
        (["recipe.ablation=no_verifier", "recipe.generator_steps=1"], 200),
        (["recipe.ablation=outcome_only"], 440),
    ],
)
def test_on_gpus_a_control_gets_the_updates_that_tango_gives_its_model(resolved, given, updates):
    assert resolved("tango", *given, PROFILE="two-gpu").trainer.total_training_steps == updates


def test_the_outcome_only_baseline_spreads_the_last_verdict_over_the_whole_solution(settings):
    rows = [
        replace(row, notes={**row.notes, "last_verdict": said})
        for row, said in zip(WORKED[0], (False, True), strict=True)
    ]
    found = gains([rows], settings("recipe.ablation=outcome_only", "recipe.alpha=1"))
    assert found == pytest.approx(np.repeat([[-0.7071], [0.7071]], 6, 1), abs=1e-4)


def test_on_gpus_a_dry_run_checks_the_untaught_generator_and_a_later_launch_takes_the_taught_one(
    resolved, tmp_path, monkeypatch
):
    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    before = resolved("tango", PROFILE="two-gpu")
    assert (before.model.path, before.tandem.stop_at) == (tango.PAPERS_GENERATOR, "</answer>")
    (taught := tmp_path / "taught_steps/Qwen2.5-Math-7B/hf").mkdir(parents=True)
    assert resolved("tango", PROFILE="two-gpu").model.path == str(taught)
    assert tango.evaluations(before)[0].sampling.max_tokens == before.data.max_response_length == 2048
