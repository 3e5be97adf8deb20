"""RL Tango (Zha et al., arXiv 2505.15034). A generator and a verifier of its steps are trained in turns.

The verifier is never shown an answer or a step's label. It learns from whether its last verdict matches the outcome.

    schedule          verifier steps to warm up, then cycles of three generator steps and one verifier step
    generator step    M solutions, each verified once. Step k of K earns +1/K or -1/K at its last token
                      A(t) = (1 - alpha) z(outcome) + alpha sum of z(step reward) over the steps that end at t or later
    verifier step     one solution, verified M times. Reward = [verdict is the outcome] + 0.8 format
                      A = s z(reward), where s weighs up the rarer outcome
    z                 against the other values of the same problem; estimators.py has the other estimators
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from tandem_rlvr import (
    Cast,
    Evaluation,
    Frozen,
    Problem,
    Response,
    Row,
    Sampling,
    Settings,
    StepSummary,
    TandemError,
    Trained,
)
from tandem_rlvr.recipes import grpo, miniature

from . import format_warm_up, steps, watch
from .estimators import ESTIMATORS, REINFORCE, Groups, class_weights, of_outcomes, of_steps

GENERATOR, VERIFIER = "generator", "verifier"
roles = {GENERATOR: Trained(), VERIFIER: Trained(), "junior": Frozen(optional=True)}
EVERYWHERE = {
    "tandem.only_task": "math",
    f"roles.{GENERATOR}.chat_template": steps.GENERATOR_TEMPLATE,
    f"roles.{VERIFIER}.chat_template": steps.PLAIN_TEMPLATE,
    f"roles.{GENERATOR}.stop_at": steps.END_OF_SOLUTION,
    f"roles.{VERIFIER}.stop_at": steps.END_OF_VERIFICATION,
    "actor_rollout_ref.rollout.n": 5,  # M
    "actor_rollout_ref.rollout.temperature": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.do_sample": False,
    "actor_rollout_ref.rollout.val_kwargs.n": 1,
    "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",
    "actor_rollout_ref.actor.entropy_coeff": 0.001,
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": 0.001,
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl",
}
PAPERS_GENERATOR = "Qwen/Qwen2.5-Math-7B"
ON_GPUS = {
    f"roles.{VERIFIER}.model": "Qwen/Qwen2.5-7B",
    "data.train_files": "eurus",
    "data.train_batch_size": 256,
    "data.max_prompt_length": 2048,
    "data.max_response_length": 2048,
    "recipe.warm_up": 40,
    "trainer.total_training_steps": 440,
    "trainer.save_freq": 40,
}
UNDER_REINFORCE = {
    "recipe.alpha": 0.5,
    "actor_rollout_ref.actor.entropy_coeff": 0,
    "actor_rollout_ref.actor.kl_loss_type": "mse",
}
TRAINED_IN_ABLATION = {"no_verifier": GENERATOR, "frozen_verifier": GENERATOR, "frozen_generator": VERIFIER}
STEPS, SCHEDULE = "trainer.total_training_steps", ("warm_up", "generator_steps", "verifier_steps")
LAST_ALPHA, FORMAT_WEIGHT = 0.001, 0.8
BENCHMARKS = "math500,aime24,aime25,amc23,olympiad_all"


class Options(BaseModel):
    warm_up: int = Field(2, ge=0, description="the first so many steps train the verifier")
    generator_steps: int = Field(3, ge=1, description="the generator's steps in a cycle")
    verifier_steps: int = Field(1, ge=1, description="the verifier's steps in a cycle")
    alpha: float = Field(0.1, ge=LAST_ALPHA, le=1, description="the first weight of the steps' advantage")
    class_weights: bool = Field(True, description="whether the verifier's rows of the rarer outcome weigh more")
    ablation: Literal["no_verifier", "frozen_verifier", "frozen_generator", "outcome_only"] | None = Field(
        None, description="no_verifier, frozen_verifier, frozen_generator or outcome_only"
    )


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    has_verifier = asked.get("recipe.ablation") != "no_verifier"
    found = EVERYWHERE | {f"roles.{VERIFIER}.takes_part": has_verifier}
    if device == "gpu":
        found |= ON_GPUS | {f"roles.{GENERATOR}.model": format_warm_up.on_demand(PAPERS_GENERATOR)}
    elif small := miniature.defaults(
        asked, miniature.IN_STEPS, **({VERIFIER: miniature.STEP_VERIFIER} if has_verifier else {})
    ):
        found |= small | {"recipe.warm_up": 8}
    if alone := TRAINED_IN_ABLATION.get(str(asked.get("recipe.ablation"))):
        found |= _length_of_one_role(alone, found | dict(asked), found)
    return found | UNDER_REINFORCE if asked.get("algorithm.adv_estimator") == REINFORCE else found


def _length_of_one_role(role: str, chosen: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, int]:
    """Return the length of an ablation that trains one model: as many updates as Tango itself would give that model."""
    if STEPS not in usual:
        return {}
    options = {name: chosen.get(f"recipe.{name}", Options.model_fields[name].default) for name in SCHEDULE}
    if not all(isinstance(options[name], int) and options[name] >= 0 for name in SCHEDULE):
        return {}  # The check of the options will name the fault.
    return {STEPS: max(1, sum(_in_turn(step + 1, options) == role for step in range(usual[STEPS])))}


def evaluations(settings: Settings) -> list[Evaluation]:
    """Return Tango's evaluations.

    The generator answers greedily, and the verifier judges its solutions and labelled ones.
    """
    from .verdicts.evaluations import FirstError, Verify

    has_verifier, labelled = bool(settings.further_trained), FirstError.labelled_steps
    if settings.device == "cpu":  # ProcessBench is too large for such a run's model, unless it is asked for.
        is_miniature = miniature.holds(Path(str(settings.data.train_files)))
        own = miniature.folder() / miniature.LABELLED_STEPS
        labelled = str(own) if is_miniature and own.exists() else None
    greedy = Sampling(0.0, top_p=0.8, top_k=20, max_tokens=settings.data.max_response_length)
    return [
        Evaluation("solo", samples=1, sampling=greedy, benchmarks=BENCHMARKS),
        *(Evaluation(name) for name in ("handoff", "legibility", "takeover") if settings.team),
        Verify(by_default=has_verifier, called_by=Verify.reads, needs_named_verifier=not has_verifier),
        FirstError(
            labelled_steps=labelled,
            by_default=has_verifier and bool(labelled),
            called_by=FirstError.reads if labelled else ("labelled_steps",),
            needs_named_verifier=not has_verifier,
        ),
    ]


def trains(step: int, settings: Settings) -> str:
    return TRAINED_IN_ABLATION.get(settings.recipe["ablation"]) or _in_turn(step, settings.recipe)


def _in_turn(step: int, options: Mapping[str, Any]) -> str:
    warm_up, generator_steps, verifier_steps = (options[name] for name in SCHEDULE)
    place = (step - 1 - warm_up) % max(1, generator_steps + verifier_steps)
    return GENERATOR if step > warm_up and place < generator_steps else VERIFIER


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    m, solvers = cast.settings.rollout.n, [role for role in cast.roles if role != VERIFIER]
    solutions = await cast.write(*solvers, n=m if cast.trains == GENERATOR else 1)
    judged = await asyncio.gather(*(_judged(solution, cast, step) for solution in solutions))
    return [rows[0] for rows in judged] + [row for rows in judged for row in rows[1:]]


async def _judged(solution: Response, cast: Cast, step: int) -> list[Row]:
    """Have a solution graded and verified. Return its row, and then those of its verifications."""
    (grade,), ends, verifier_learns = await cast.grade([solution]), steps.step_ends(solution), cast.trains == VERIFIER
    checks = []
    if VERIFIER in cast.roles and (ends or verifier_learns):  # without steps, a generator has no use for a verdict
        chat, n = steps.to_verify(cast.problem.question, solution.text, len(ends)), None if verifier_learns else 1
        for each in await cast.write(VERIFIER, messages=chat, n=n, role="verify", parent=solution):
            checks.append(_verification_row(each, solution, grade.correct, len(ends), verifier_learns))
    said = checks[0].notes["step_verdicts"] if checks and not verifier_learns else []
    notes: dict[str, Any] = {"step_ends": ends, "step_spans": steps.step_spans(solution.text)}
    notes["step_verdicts"] = said if ends and len(said) == len(ends) else None
    if cast.settings.recipe["ablation"] == "outcome_only" and checks and not verifier_learns:
        notes["last_verdict"] = checks[0].notes["verdict"]
    turn = "warm-up" if verifier_learns and step <= cast.settings.recipe["warm_up"] else cast.trains
    notes |= {"turn": turn if VERIFIER in cast.roles else "alone"}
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
    outcome = of_outcomes(groups, estimator)
    if role == VERIFIER:
        weights = class_weights(rows, state) if settings.recipe["class_weights"] else [1.0] * len(rows)
        return [_with(row, s * a, class_weight=s) for row, s, a in zip(rows, weights, outcome, strict=True)]
    planned = sum(trains(each + 1, settings) == role for each in range(settings.trainer.total_training_steps))
    first = settings.recipe["alpha"]
    alpha = max(LAST_ALPHA, first * (LAST_ALPHA / first) ** (updates / planned))
    if settings.recipe["ablation"] == "outcome_only":
        groups = [list(map(_as_one_step, group)) for group in groups]
    if not any(row.notes["step_verdicts"] for group in groups for row in group):
        return [_with(row, a, alpha=0.0) for row, a in zip(rows, outcome, strict=True)]
    blended = zip(rows, outcome, of_steps(groups, estimator), strict=True)
    return [_with(row, ((1 - alpha) * a + alpha * by_token).tolist(), alpha=alpha) for row, a, by_token in blended]


def _as_one_step(row: Row) -> Row:
    """Return the row as the outcome-only baseline sees it: a single step, with the verifier's last verdict."""
    verdict, last_token = row.notes.get("last_verdict"), len(row.response.token_ids) - 1
    return replace(row, notes={"step_ends": [last_token], "step_verdicts": None if verdict is None else [verdict]})


def _with(row: Row, advantage: float | list[float], **notes: float) -> Row:
    return replace(row, advantage=advantage, notes={**row.notes, **notes})


def metrics(rows: Sequence[Row]) -> StepSummary:
    return StepSummary(watch.figures(rows), watch.SHOWN, watch.warning_about(rows), watch.fault_of(rows))


def check(settings: Settings) -> None:
    grpo.check(settings)
    options, estimator = settings.recipe, settings.algorithm.adv_estimator
    total, has_verifier = settings.trainer.total_training_steps, VERIFIER in settings.roles
    for holds, fault in (
        (estimator in ESTIMATORS, f"Tango's algorithm.adv_estimator is one of {', '.join(ESTIMATORS)}."),
        (has_verifier == (options["ablation"] != "no_verifier"), "For no verifier, set recipe.ablation=no_verifier."),
        (
            options["ablation"] in TRAINED_IN_ABLATION or total > options["warm_up"],
            f"TOTAL_STEPS={total} ends within recipe.warm_up={options['warm_up']}, so the generator would never train. "
            "For that, set recipe.ablation=frozen_generator.",
        ),
        (not settings.algorithm.filter_groups.enable, "DYNAMIC_SAMPLING would drop groups whose steps still differ."),
        (not settings.tandem.environment, "Tango's verifier judges the steps of one message, so RL_ENV cannot be set."),
        (not settings.tandem.examples, "EXAMPLES would show solutions without steps. Tango's prompt has its own."),
    ):
        if not holds:
            raise TandemError(fault)
