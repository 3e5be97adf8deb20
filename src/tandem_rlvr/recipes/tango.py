"""RL Tango (Zha et al., arXiv 2505.15034). A generator and a verifier of its steps are trained in turns.

The verifier is never shown an answer or a step's label. It learns from whether its last verdict matches the outcome.

    schedule          verifier steps to warm up, then cycles of three generator steps and one verifier step
    generator step    M solutions, each verified once. Step k of K earns +1/K or -1/K at its last token
                      A(t) = (1 - alpha) z(outcome) + alpha sum of z(step reward) over the steps that end at t or later
    verifier step     one solution, verified M times. Reward = [verdict is the outcome] + 0.8 format
                      A = s z(reward), where s weighs up the rarer outcome
    z                 against the other values of the same problem; see `normalised` for the other estimators
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tandem_rlvr import Cast, Frozen, Problem, Response, Row, Settings, TandemError, Trained
from tandem_rlvr.recipes import grpo
from tandem_rlvr.recipes.tango_watch import diagnose, metrics, step_line, warn_about
from tandem_rlvr.tasks.math import steps

__all__ = ["diagnose", "metrics", "step_line", "warn_about"]
roles = {"generator": Trained(), "verifier": Trained(), "junior": Frozen(optional=True)}
defaults = {
    "tandem.chat_template": steps.GENERATOR_TEMPLATE,
    "tandem.verifier_chat_template": steps.PLAIN_TEMPLATE,
    "tandem.writes_steps": True,
    "actor_rollout_ref.rollout.n": 5,  # M
    "actor_rollout_ref.rollout.temperature": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.do_sample": False,
    "actor_rollout_ref.rollout.val_kwargs.n": 1,
    "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",
    "actor_rollout_ref.actor.entropy_coeff": 0.001,
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": 0.001,
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl",
    "recipe.warm_up": 2,  # steps
    "recipe.generator_steps": 3,  # in a cycle
    "recipe.verifier_steps": 1,
    "recipe.alpha": 0.1,  # at first
    "recipe.class_weights": True,
    "recipe.ablation": None,
}
gpu_defaults = {
    "actor_rollout_ref.model.path": "Qwen/Qwen2.5-Math-7B",
    "tandem.verifier": "Qwen/Qwen2.5-7B",
    "data.train_files": "eurus",
    "data.train_batch_size": 256,
    "data.max_prompt_length": 2048,
    "data.max_response_length": 2048,
    "recipe.warm_up": 40,
    "trainer.total_training_steps": 440,
    "trainer.save_freq": 40,
}
miniature_defaults = {"recipe.warm_up": 8}
defaults_with = {
    ("algorithm.adv_estimator", "reinforce_plus_plus"): {
        "recipe.alpha": 0.5,
        "actor_rollout_ref.actor.entropy_coeff": 0,
        "actor_rollout_ref.actor.kl_loss_type": "mse",
    },
    ("recipe.ablation", "no_verifier"): {"tandem.trains_verifier": False},
}
ABLATIONS = {"no_verifier": "generator", "frozen_verifier": "generator", "frozen_generator": "verifier"}  # who trains
ESTIMATORS = GRPO, RLOO, REINFORCE = ("grpo", "rloo", "reinforce_plus_plus")
LAST_ALPHA, FORMAT_WEIGHT, RLOO_STEP_FACTOR, COUNT_MEMORY = 0.001, 0.8, 10, 0.8
Groups = Sequence[Sequence[Row]]


def trains(step: int, settings: Settings) -> str:
    options = settings.recipe
    if options["ablation"]:
        return ABLATIONS[options["ablation"]]
    place = (step - 1 - options["warm_up"]) % (options["generator_steps"] + options["verifier_steps"])
    return "generator" if step > options["warm_up"] and place < options["generator_steps"] else "verifier"


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    m, solvers = cast.settings.rollout.n, [role for role in cast.roles if role != "verifier"]
    solutions = await cast.write(*solvers, n=m if cast.trains == "generator" else 1)
    judged = await asyncio.gather(*(_judged(solution, cast, step) for solution in solutions))
    return [rows[0] for rows in judged] + [row for rows in judged for row in rows[1:]]


async def _judged(solution: Response, cast: Cast, step: int) -> list[Row]:
    """The solution's row, and then those of its verifications."""
    (grade,), ends, verifier_learns = await cast.grade([solution]), steps.step_ends(solution), cast.trains == "verifier"
    checks = []
    if "verifier" in cast.roles and (ends or verifier_learns):  # without steps, a generator has no use for a verdict
        chat, n = steps.to_verify(cast.problem.question, solution.text, len(ends)), None if verifier_learns else 1
        for each in await cast.write("verifier", messages=chat, n=n, role="verify", parent=solution):
            checks.append(_verification_row(each, solution, grade.correct, len(ends), verifier_learns))
    said = checks[0].notes["step_verdicts"] if checks and not verifier_learns else []
    notes: dict[str, Any] = {"step_ends": ends, "step_verdicts": said if ends and len(said) == len(ends) else None}
    turn = "warm-up" if verifier_learns and step <= cast.settings.recipe["warm_up"] else cast.trains
    notes |= {"turn": turn if "verifier" in cast.roles else "alone"}
    parts = {"solution_format": steps.solution_format(solution.text)}
    return [Row(solution, grade.reward, None if verifier_learns else "solve", notes=notes, parts=parts), *checks]


def _verification_row(verification: Response, solution: Response, outcome: bool, k: int, is_trained: bool) -> Row:
    found = steps.Verification.read(verification.text, solution.text, k)
    parts = {"true_verdict": found.verdict == outcome, "verification_format": found.format}
    reward = 0 if found.verdict is None else parts["true_verdict"] + FORMAT_WEIGHT * found.format
    notes = {"verdict": found.verdict, "step_verdicts": found.step_verdicts, "steps": k, "outcome": outcome}
    return Row(verification, reward, "verify" if is_trained else None, notes=notes, parts=parts)


def advantages(groups: Groups, step: int, settings: Settings, state: dict[str, Any]) -> list[Row]:
    role, estimator = trains(step, settings), settings.algorithm.adv_estimator
    rows, updates = [row for group in groups for row in group], state.get(f"{role}_updates", 0)
    state[f"{role}_updates"] = updates + 1
    outcome = _of_outcomes(groups, estimator)
    if role == "verifier":
        weights = class_weights(rows, state) if settings.recipe["class_weights"] else [1.0] * len(rows)
        return [_with(row, s * a, class_weight=s) for row, s, a in zip(rows, weights, outcome, strict=True)]
    planned = sum(trains(each + 1, settings) == role for each in range(settings.trainer.total_training_steps))
    first = settings.recipe["alpha"]
    alpha = max(LAST_ALPHA, first * (LAST_ALPHA / first) ** (updates / planned))
    if not any(row.notes["step_verdicts"] for row in rows):
        return [_with(row, a, alpha=0.0) for row, a in zip(rows, outcome, strict=True)]
    blended = zip(rows, outcome, _of_steps(groups, estimator), strict=True)
    return [_with(row, ((1 - alpha) * a + alpha * by_token).tolist(), alpha=alpha) for row, a, by_token in blended]


def normalised(values: Sequence[float], estimator: str) -> Any:
    """One problem's. REINFORCE++ leaves them as they are, to be whitened over the whole batch."""
    x, n = np.array(values, dtype=float), len(values)
    if n < 2 or estimator == REINFORCE:
        return x
    return (x - x.mean()) * (n / (n - 1) if estimator == RLOO else 1 / (x.std(ddof=1) + 1e-6))


def _of_outcomes(groups: Groups, estimator: str) -> list[float]:
    values = np.concatenate([normalised([row.reward for row in group], estimator) for group in groups])
    if estimator == REINFORCE:
        tokens = [np.count_nonzero(row.token_weights) for group in groups for row in group]
        values = _whitened(values, np.repeat(values, tokens))
    return values.tolist()


def _of_steps(groups: Groups, estimator: str) -> list[Any]:
    """For each row, each token's reward to go."""
    rows, to_go = [row for group in groups for row in group], []
    for group in groups:
        verdicts = [row.notes["step_verdicts"] or [] for row in group]
        scores = iter(normalised([(1 if said else -1) / len(own) for own in verdicts for said in own], estimator))
        for row, own in zip(group, verdicts, strict=True):
            to_go.append(np.zeros(len(row.response.token_ids)))
            for end in row.notes["step_ends"] if own else ():
                to_go[-1][: end + 1] += next(scores) * (RLOO_STEP_FACTOR if estimator == RLOO else 1)
    if estimator != REINFORCE:
        return to_go
    scored = {place: row for place, row in enumerate(rows) if row.notes["step_verdicts"]}
    pool = np.concatenate([to_go[place][np.array(row.token_weights) > 0] for place, row in scored.items()])
    whitened = np.split(_whitened(np.concatenate(to_go), pool), np.cumsum(list(map(len, to_go))))
    return [whitened[place] if place in scored else zeros for place, zeros in enumerate(to_go)]


def _whitened(values: Any, pool: Any) -> Any:
    return (values - pool.mean()) / np.sqrt(pool.var(ddof=1) + 1e-8) if len(pool) > 1 else values


def class_weights(rows: Sequence[Row], state: dict[str, Any]) -> list[float]:
    """Most solutions are wrong at first, and without these the verifier learns to reject them all."""
    outcomes = np.array([row.notes["outcome"] for row in rows], dtype=int)
    counts = np.bincount(outcomes, minlength=2)
    running = COUNT_MEMORY * np.array(state.get("class_counts", counts)) + (1 - COUNT_MEMORY) * counts
    state["class_counts"] = running.tolist()  # of wrong solutions, and of right ones
    weights = 1 / (np.sqrt(running[outcomes]) + 1e-6)
    return (weights / weights.mean()).tolist()


def _with(row: Row, advantage: float | list[float], **notes: float) -> Row:
    return replace(row, advantage=advantage, notes={**row.notes, **notes})


def check(settings: Settings) -> None:
    grpo.check(settings)
    options, estimator = settings.recipe, settings.algorithm.adv_estimator
    for name, is_valid, rule in (
        ("warm_up", lambda value: type(value) is int and value >= 0, "a whole number"),
        ("generator_steps", lambda value: type(value) is int and value > 0, "a whole number, 1 or more"),
        ("verifier_steps", lambda value: type(value) is int and value > 0, "a whole number, 1 or more"),
        ("alpha", lambda value: type(value) in (int, float) and LAST_ALPHA <= value <= 1, f"from {LAST_ALPHA} to 1"),
        ("class_weights", lambda value: type(value) is bool, "true or false"),
        ("ablation", lambda value: value in (None, *ABLATIONS), f"one of {', '.join(ABLATIONS)}"),
    ):
        if not is_valid(options[name]):
            raise TandemError(f"recipe.{name}={options[name]} must be {rule}.")
    total, has_verifier = settings.trainer.total_training_steps, bool(settings.tandem.trains_verifier)
    for holds, fault in (
        (estimator in ESTIMATORS, f"Tango's algorithm.adv_estimator is one of {', '.join(ESTIMATORS)}."),
        (has_verifier == (options["ablation"] != "no_verifier"), "For no verifier, set recipe.ablation=no_verifier."),
        (
            options["ablation"] or total > options["warm_up"],
            f"TOTAL_STEPS={total} ends within recipe.warm_up={options['warm_up']}, so the generator would never train. "
            "For that, set recipe.ablation=frozen_generator.",
        ),
        (not settings.algorithm.filter_groups.enable, "DYNAMIC_SAMPLING would drop groups whose steps still differ."),
        (not settings.tandem.examples, "EXAMPLES would show solutions without steps. Tango's prompt has its own."),
    ):
        if not holds:
            raise TandemError(fault)
