"""Self-Trained Verification (Wu and Raghunathan, arXiv 2605.30290). It trains a verifier, and vil.py then uses that.

A model that cannot find the error in an attempt can once it sees a reference solution. That better-informed self is
the teacher, and the student learns to verify as it does, without the reference.

    rows       for each hard problem, up to k right and k wrong attempts by the frozen generator
    reward     1 for the true verdict with a filled field of feedback
    p, q       at each token of a verification, the student's and the teacher's probabilities of the student's 100
               likeliest tokens, and of all others together
    D          (1 - a) KL(p || m) + a KL(q || m) with m = (1 - a) p + a q; KL(q || p) at a = 0, and KL(p || q) at 1
    loss       the mean over tokens of w (D + PPO's term), where w = min(2, trainer's probability / sampler's)
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tandem_rlvr import Cast, Helper, Problem, Row, Settings, TandemError, Trained, Workshop
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.workshop import BIN, Built, Sample
from tandem_rlvr.recipes import bins
from tandem_rlvr.tasks.math import judging
from tandem_rlvr.tasks.math.reviews import Feedback, Privileged, gives_away

roles = {"verifier": Trained(), "generator": Helper(), "reference_writer": Helper()}
update = {  # which vil.py shares
    "tandem.refine_protocol": "stv",
    "algorithm.norm_adv_by_std_in_grpo": False,
    "actor_rollout_ref.rollout.temperature": 1.0,
    "actor_rollout_ref.actor.clip_ratio_high": 0.35,
    "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",  # one update a step
    "actor_rollout_ref.rollout.val_kwargs.temperature": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.top_p": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.top_k": -1,
}
defaults = {
    **update,
    **bins.defaults,
    "tandem.distill_weight": 1.0,  # 0 is the baseline of verdict-only RL
    "tandem.distill_top_k": 100,
    "algorithm.rollout_correction.rollout_is": "token",
    "recipe.mixture": 0.5,  # a
    "recipe.per_verdict": 1,  # k
    "recipe.reference_samples": 4,  # by REFERENCE_MODEL, of which the first right one is taken
}
on_gpus = {  # and these
    "actor_rollout_ref.model.path": "Qwen/Qwen3-8B",
    "data.train_files": "dapo",
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu": None,  # room for the longest row
    "actor_rollout_ref.actor.optim.lr_warmup_steps": 10,
    "trainer.save_freq": 200,
    "trainer.test_freq": 200,
}
gpu_defaults = on_gpus | {
    "tandem.generator": "Qwen/Qwen3-8B",
    "data.max_prompt_length": 4096,
    "data.max_response_length": 512,
    "recipe.attempt_tokens": 4096,
    "trainer.total_epochs": 8,
    "actor_rollout_ref.rollout.val_kwargs.n": 16,
}
miniature_defaults = {"data.train_max_samples": 384, "recipe.bin_samples": 8, "recipe.hard_below": 0.5}
step_line = {"distilled": "distill_loss", "verdicts": "verdict_rate", "accepts": "accept_rate"}


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], workshop: Workshop) -> Built:
    train, validation, test = await bins.hard_ones("generator", problems, held_out, workshop)
    n = workshop.settings.recipe["attempts"]
    attempts = list(await bins.sampled("attempts", "generator", train + validation, n, workshop))
    taught = await _with_references(attempts[: len(train)], workshop)
    return rows_of(taught, workshop), rows_of(attempts[len(train) :], workshop), test


async def _with_references(
    attempts: Sequence[tuple[Problem, list[Sample]]], workshop: Workshop
) -> list[tuple[Problem, list[Sample]]]:
    """From the file, else from the generator's own right samples, else from REFERENCE_MODEL's."""
    references: dict[str, str] = {}

    def take(source: str, offered: Iterable[tuple[Problem, str | None]]) -> None:
        new = {problem.id: text for problem, text in offered if text and problem.id not in references}
        workshop.report(f"references from {source}", len(new))
        references.update(new)

    take("the file", ((problem, _worked_solution(problem)) for problem, _ in attempts))
    take("the generator", ((each, each.columns["right_sample"] or _right(some)) for each, some in attempts))
    if workshop.settings.tandem.reference_writer:
        lacking, n = (
            [each for each, _ in attempts if each.id not in references],
            workshop.settings.recipe["reference_samples"],
        )
        written = await bins.sampled("references", "reference_writer", lacking, n, workshop)
        take("REFERENCE_MODEL", ((problem, _right(some)) for problem, some in written))
    workshop.report("training problems dropped for lack of a reference", len(attempts) - len(references))
    if not references:
        raise TandemError(
            "No training problem has a reference solution. Add a `solution` column, or a REFERENCE_MODEL."
        )
    return [(replace(each, reference=references[each.id]), some) for each, some in attempts if each.id in references]


def _worked_solution(problem: Problem) -> str | None:
    """Some sets, DAPO's among them, have the bare answer under that name."""
    working = (problem.reference or "").replace(r"\boxed", "").replace(problem.answer, "")
    return problem.reference if any(map(str.isalnum, working)) else None


def _right(samples: Sequence[Sample]) -> str | None:
    return next((sample.text for sample in samples if sample.correct), None)


def rows_of(attempts: Iterable[tuple[Problem, Sequence[Sample]]], workshop: Workshop) -> list[Problem]:
    rows, k = [], workshop.settings.recipe["per_verdict"]
    for problem, samples in attempts:
        draws = random.Random(derive_seed("attempts", workshop.settings.tandem.data_seed or 0, problem.key))
        for is_right in (True, False):
            alike = [sample.text for sample in samples if sample.correct == is_right]
            for text in draws.sample(alike, min(k, len(alike))):
                columns = bins.row_columns(problem, gold=problem.answer, attempt_score=int(is_right))
                asked = {"messages": Feedback().to_verify(problem, text), "answer": judging.ANSWERS[is_right]}
                rows.append(replace(problem, source=columns[BIN], task=judging.NAME, columns=columns, **asked))  # type: ignore[arg-type]
    return rows


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    verifications = await cast.write("verifier", role="verify")
    teacher = Privileged().to_verify(problem.messages, problem.reference or "", problem.columns["attempt_score"])
    return [
        Row(each, grade.reward, "verify", notes={"verdict": Feedback().read(each.text).verdict}, teacher=teacher)
        for each, grade in zip(verifications, await cast.grade(verifications), strict=True)
    ]


def token_loss(student: Any, teacher: Any, settings: Settings) -> Any:
    """D at each token. The arguments are log p and log q, as tensors of tokens x (100 + 1)."""
    a = settings.recipe["mixture"]
    if a in (0, 1):
        return _kl(student, teacher) if a else _kl(teacher, student)
    mixture = (student + math.log(1 - a)).logaddexp(teacher + math.log(a))
    return (1 - a) * _kl(student, mixture) + a * _kl(teacher, mixture)


def _kl(log_p: Any, log_q: Any) -> Any:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def check(settings: Settings) -> None:
    bins.check(settings, per_verdict=1, reference_samples=1)
    if type(a := settings.recipe["mixture"]) not in (int, float) or not 0 <= a <= 1:
        raise TandemError(f"recipe.mixture={a} must be a number from 0 to 1.")
    if str(settings.reward.custom_reward_function) != "math" or str(settings.tandem.val_reward or "math") != "math":
        raise TandemError("A verifier's reward is whether its verdict is true, so leave REWARD and VAL_REWARD unset.")
    if settings.tandem.online or not settings.tandem.generator:
        raise TandemError(
            "The verifier learns from attempts that GENERATOR_MODEL writes first, so it cannot be online."
        )


def diagnose(rows: Sequence[Row]) -> str | None:
    """While there is a teacher, the student may yet learn the form from it."""
    if rows and not any(row.notes["verdict"] is not None or row.response.teacher_prompt_ids for row in rows):
        cut = fmean(row.response.finish_reason == "length" for row in rows)
        return f"None of {len(rows)} verifications has a verdict; {cut:.0%} reached MAX_RESPONSE. Try a stronger model."
    return None


def metrics(rows: Sequence[Row]) -> dict[str, float]:
    right, wrong = ([row for row in rows if row.response.problem.columns["attempt_score"] == side] for side in (1, 0))
    feedback = [(Feedback().read(row.response.text).feedback, row.response.problem.columns["gold"]) for row in wrong]
    shares = {
        "verdict_rate": [row.notes["verdict"] is not None for row in rows],
        "accept_rate": [row.notes["verdict"] is True for row in rows],
        "right_accepted": [row.notes["verdict"] is True for row in right],
        "wrong_caught": [row.notes["verdict"] is False for row in wrong],
        "leak_rate": [gives_away(text, gold) for text, gold in feedback if text],
    }
    return {name: fmean(some) for name, some in shares.items() if some}
