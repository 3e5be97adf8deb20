"""Self-Trained Verification (Wu and Raghunathan, arXiv 2605.30290). It trains a verifier, and vil.py then uses that.

A model that cannot find the error in an attempt can once it sees a reference solution. That better-informed self is
the teacher, and the student learns to verify as it does, without the reference.

    rows       for each hard problem, up to k right and k wrong attempts by the frozen generator
    reward     1 for the true verdict with a filled field of feedback
    p, q       at each token of a verification, the student's and the teacher's probabilities of the student's 100
               likeliest tokens, and of all others together
    D          (1 - a) KL(p || m) + a KL(q || m) with m = (1 - a) p + a q; KL(q || p) at a = 0, and KL(p || q) at 1
    loss       the mean over tokens of w (D + b PPO's term), where w = min(2, trainer's probability / sampler's)
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field

from tandem_rlvr import (
    BENCHMARK_COLUMN,
    Built,
    Cast,
    DataSampler,
    Evaluation,
    Helper,
    Problem,
    Response,
    Row,
    Sample,
    Settings,
    StepSummary,
    TandemError,
    Trained,
    derive_seed,
    gives_away,
)
from tandem_rlvr.recipes import grpo, miniature

from . import bins
from .dialogue import ANSWERS, PROTOCOL, TASK, Feedback, Privileged, grade_of_verdict

VERIFIER, GENERATOR, REFERENCE = "verifier", "generator", "reference"
roles = {VERIFIER: Trained(), GENERATOR: Helper(), REFERENCE: Helper(optional=True)}
NORMALISES = "norm_adv_by_std_in_grpo"
# vil.py shares these three tables.
EVERYWHERE = {
    "tandem.only_task": "math",
    f"algorithm.{NORMALISES}": False,
    "actor_rollout_ref.rollout.temperature": 1.0,
    "actor_rollout_ref.actor.clip_ratio_high": 0.35,
    "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",  # one update a step
    "actor_rollout_ref.rollout.val_kwargs.temperature": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.top_p": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.top_k": -1,
}
ON_GPUS = {
    "actor_rollout_ref.model.path": "Qwen/Qwen3-8B",
    "data.train_files": "dapo",
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu": None,  # room for the longest row
    "actor_rollout_ref.actor.optim.lr_warmup_steps": 10,
    "trainer.save_freq": 200,
    "trainer.test_freq": 200,
}
ON_THE_MINIATURE = {"data.train_max_samples": 384, "recipe.bin_samples": 8, "recipe.hard_below": 0.5}
SHOWN = {"distilled": "distill_loss", "verdicts": "verdict_rate", "accepts": "accept_rate"}


class TeachingOptions(BaseModel):
    mixture: float = Field(
        0.5, ge=0, le=1, description="a: 0 for KL(teacher, student), up to 1 for KL(student, teacher)"
    )
    policy_weight: float = Field(1.0, ge=0, allow_inf_nan=False, description="b: the weight of PPO's term in the loss")
    per_verdict: int = Field(1, ge=1, description="k: the right and the wrong attempts that are kept of each problem")


class Options(TeachingOptions, bins.BinOptions):
    reference_samples: int = Field(
        4, ge=1, description="the reference model's tries, of which the first right one is taken"
    )


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return STV's default settings. Setting tandem.distill_weight=0 gives the baseline of RL on verdicts alone."""
    found = EVERYWHERE | {"algorithm.rollout_correction.rollout_is": "token"}
    if device == "cpu":
        small = miniature.defaults(asked, miniature.VERIFIER, **{GENERATOR: miniature.SOLVER})
        return found | (small and small | ON_THE_MINIATURE)
    return (
        found
        | ON_GPUS
        | {
            f"roles.{GENERATOR}.model": "Qwen/Qwen3-8B",
            "data.max_prompt_length": 4096,
            "data.max_response_length": 512,
            "recipe.attempt_tokens": 4096,
            "trainer.total_epochs": 8,
            "actor_rollout_ref.rollout.val_kwargs.n": 16,
        }
    )


def evaluations(settings: Settings) -> list[Evaluation]:
    """Return STV's evaluations.

    The verifier is validated on its verdicts, and tested by how much it helps its generator.
    """
    from tandem_rlvr.recipes.refining.evaluation import Refine

    return [
        Evaluation("verdicts", _one_verification, score=balanced_accuracy, by_default=False),
        Refine(protocol=PROTOCOL, generator=GENERATOR, own_budget=settings.recipe.get("attempt_tokens")),
    ]


async def _one_verification(problem: Problem, cast: Cast) -> Response:
    if problem.task != TASK:
        raise TandemError(
            "The evaluation `verdicts` takes the rows that STV builds, as in data/validation_rows.parquet."
        )
    return (await _verifications(cast))[0]


def balanced_accuracy(groups: Sequence[Sequence[Response]]) -> float:
    """Average the accuracy on right attempts and on wrong ones. By plain accuracy, always rejecting would win."""
    by_truth: dict[str, list[bool]] = defaultdict(list)
    for group in groups:
        by_truth[group[0].problem.answer] += [each.grade.correct for each in group if each.grade]
    return fmean(map(fmean, by_truth.values()))


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], sampler: DataSampler) -> Built:
    train, validation, test = await bins.hard_ones(GENERATOR, problems, held_out, sampler)
    n = sampler.settings.recipe["attempts"]
    attempts = list(await bins.sampled("attempts", GENERATOR, train + validation, n, sampler))
    taught = await _with_references(attempts[: len(train)], sampler)
    return rows_of(taught, sampler), rows_of(attempts[len(train) :], sampler), test


async def _with_references(
    attempts: Sequence[tuple[Problem, list[Sample]]], sampler: DataSampler
) -> list[tuple[Problem, list[Sample]]]:
    """Give each problem a reference solution: from the file, else the generator's, else the reference model's."""
    references: dict[str, str] = {}

    def take(source: str, offered: Iterable[tuple[Problem, str | None]]) -> None:
        new = {problem.id: text for problem, text in offered if text and problem.id not in references}
        sampler.report(f"references from {source}", len(new))
        references.update(new)

    take("the file", ((problem, _worked_solution(problem)) for problem, _ in attempts))
    take("the generator", ((each, each.columns["right_sample"] or _right(some)) for each, some in attempts))
    if REFERENCE in sampler.settings.roles:
        lacking, n = (
            [each for each, _ in attempts if each.id not in references],
            sampler.settings.recipe["reference_samples"],
        )
        written = await bins.sampled("references", REFERENCE, lacking, n, sampler)
        take("REFERENCE_MODEL", ((problem, _right(some)) for problem, some in written))
    sampler.report("training problems dropped for lack of a reference", len(attempts) - len(references))
    if not references:
        raise TandemError(
            "No training problem has a reference solution. Add a `solution` column, or a REFERENCE_MODEL."
        )
    return [(replace(each, reference=references[each.id]), some) for each, some in attempts if each.id in references]


def _worked_solution(problem: Problem) -> str | None:
    """Return the problem's solution if it has any working. Some sets, such as DAPO's, give only the answer there."""
    working = (problem.reference or "").replace(r"\boxed", "").replace(problem.answer, "")
    return problem.reference if any(map(str.isalnum, working)) else None


def _right(samples: Sequence[Sample]) -> str | None:
    return next((sample.text for sample in samples if sample.correct), None)


def rows_of(attempts: Iterable[tuple[Problem, Sequence[Sample]]], sampler: DataSampler) -> list[Problem]:
    rows, k = [], sampler.settings.recipe["per_verdict"]
    for problem, samples in attempts:
        draws = random.Random(derive_seed("attempts", sampler.settings.tandem.data_seed or 0, problem.key))
        for is_right in (True, False):
            alike = [sample.text for sample in samples if sample.correct == is_right]
            for text in draws.sample(alike, min(k, len(alike))):
                columns = bins.row_columns(problem, gold=problem.answer, attempt_score=int(is_right))
                asked = {"messages": Feedback().to_verify(problem, text), "answer": ANSWERS[is_right]}
                rows.append(replace(problem, source=columns[BENCHMARK_COLUMN], task=TASK, columns=columns, **asked))  # type: ignore[arg-type]
    return rows


async def _verifications(cast: Cast) -> list[Response]:
    verifications = await cast.write(VERIFIER, role="verify")
    for each in verifications:
        each.grade = grade_of_verdict(cast.problem, each.text)
    return verifications


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    verifications = await _verifications(cast)
    teacher = Privileged().to_verify(problem.messages, problem.reference or "", problem.columns["attempt_score"])
    rewards, b = [grade.reward for grade in await cast.grade(verifications)], cast.settings.recipe["policy_weight"]
    rows = [
        Row(each, reward, "verify", notes={"verdict": Feedback().read(each.text).verdict}, teacher=teacher)
        for each, reward in zip(verifications, rewards, strict=True)
    ]
    # PPO's term is proportional to the advantage, so b goes there.
    return rows if b == 1 else [replace(row, advantage=b * (row.reward - fmean(rewards))) for row in rows]


def token_loss(student: Any, teacher: Any, settings: Settings) -> Any:
    """Return D at each token. The arguments are log p and log q, as tensors of tokens x (100 + 1)."""
    a = settings.recipe["mixture"]
    if a in (0, 1):
        return _kl(student, teacher) if a else _kl(teacher, student)
    mixture = (student + math.log(1 - a)).logaddexp(teacher + math.log(a))
    return (1 - a) * _kl(student, mixture) + a * _kl(teacher, mixture)


def _kl(log_p: Any, log_q: Any) -> Any:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def check(settings: Settings) -> None:
    grpo.check(settings)
    if str(settings.reward.custom_reward_function) != "math" or str(settings.tandem.val_reward or "math") != "math":
        raise TandemError("A verifier's reward is whether its verdict is true, so leave REWARD and VAL_REWARD unset.")
    if not (settings.recipe["policy_weight"] or settings.distills):
        raise TandemError("With recipe.policy_weight and tandem.distill_weight both at 0, nothing would be learnt.")
    is_centred = settings.algorithm.adv_estimator == "grpo" and not getattr(settings.algorithm, NORMALISES)
    if settings.recipe["policy_weight"] != 1 and not is_centred:
        raise TandemError(f"recipe.policy_weight goes only with STV's own adv_estimator and {NORMALISES}.")
    if settings.tandem.online or GENERATOR not in settings.roles:
        raise TandemError("The verifier learns from attempts that the generator writes first, so it cannot be online.")


def _fault_of(rows: Sequence[Row]) -> str | None:
    """Report a step without any verdict, unless there is a teacher, from which the student may yet learn the form."""
    if rows and not any(row.notes["verdict"] is not None or row.response.teacher_prompt_ids for row in rows):
        cut = fmean(row.response.finish_reason == "length" for row in rows)
        return f"None of {len(rows)} verifications has a verdict; {cut:.0%} reached MAX_RESPONSE. Try a stronger model."
    return None


def metrics(rows: Sequence[Row]) -> StepSummary:
    right, wrong = ([row for row in rows if row.response.problem.columns["attempt_score"] == side] for side in (1, 0))
    feedback = [(Feedback().read(row.response.text).feedback, row.response.problem.columns["gold"]) for row in wrong]
    shares = {
        "verdict_rate": [row.notes["verdict"] is not None for row in rows],
        "accept_rate": [row.notes["verdict"] is True for row in rows],
        "right_accepted": [row.notes["verdict"] is True for row in right],
        "wrong_caught": [row.notes["verdict"] is False for row in wrong],
        "leak_rate": [gives_away(text, gold) for text, gold in feedback if text],
    }
    return StepSummary({name: fmean(some) for name, some in shares.items() if some}, SHOWN, fault=_fault_of(rows))
