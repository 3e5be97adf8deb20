"""Verifier-in-the-loop training (Wu and Raghunathan, arXiv 2605.30290): a generator learns to use a frozen verifier.

The verifier, which stv.py trains, supplies context. The reward is the final answer's correctness alone.

    offline    as released. The starting model's attempts are verified once, and GRPO trains on revising rejected ones
    online     as the paper describes. An episode is ROLLOUT_N chains, each of attempts until one is accepted, and every
               attempt has its chain's advantage: its last answer's reward, less the mean over the chains
"""

import asyncio
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import Field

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
from tandem_rlvr.recipes import grpo, miniature, stv
from tandem_rlvr.recipes.refining.reviews import Review
from tandem_rlvr.recipes.stv import bins
from tandem_rlvr.recipes.stv.dialogue import PROTOCOL, Feedback

GENERATOR, VERIFIER = "generator", "verifier"
roles = {GENERATOR: Trained(), VERIFIER: Helper(optional=True)}
EVERYWHERE = stv.EVERYWHERE | {
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": 0.001,
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl+",  # k3's value, with k2's gradient
    "tandem.online": False,
}
ON_GPUS = stv.ON_GPUS | {"data.max_prompt_length": 8192, "data.max_response_length": 4096}
SHOWN = {"first right": "first_accuracy", "rounds": "rounds"}
DIALOGUE = Feedback()


class Options(bins.BinOptions):
    revise: bool = Field(True, description="false is the baseline of more GRPO, on the same problems")
    rounds: int = Field(3, ge=2, description="online: attempts in a chain, at most")
    verifier_temperature: float = Field(0.3, ge=0, description="at which the verifier is sampled")
    verifier_tokens: int = Field(512, ge=1, description="tokens in a verification")
    per_problem: int = Field(3, ge=1, description="offline: rows of one problem, at most")
    fill_with_accepted: bool = Field(False, description="offline: spare places go to wrong attempts that were accepted")
    avoid_leaks: bool = Field(False, description="offline: feedback that states the answer is taken last")


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    if device == "gpu" and "trainer.total_training_steps" in asked:
        return EVERYWHERE | ON_GPUS
    if device == "gpu":
        if asked.get("recipe.revise") is False and f"roles.{VERIFIER}.model" not in asked:
            raise TandemError(
                "The control must be as long as ViL, whose length follows from what its verifier rejects. Give the "
                "same VERIFIER_MODEL, or set TOTAL_STEPS."
            )
        return EVERYWHERE | ON_GPUS | {"trainer.total_epochs": 32}
    small = miniature.defaults(asked)
    return EVERYWHERE | (small and small | stv.ON_THE_MINIATURE)


def evaluations(settings: Settings) -> list[Evaluation | str]:
    from tandem_rlvr.recipes.refining.evaluation import Refine

    return ["solo", Refine(protocol=PROTOCOL, verifier=VERIFIER)]


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], sampler: DataSampler) -> Built:
    train, validation, test = await bins.hard_ones(GENERATOR, problems, held_out, sampler)
    revises = sampler.settings.recipe["revise"]
    if (revises or VERIFIER in sampler.settings.roles) and not sampler.settings.tandem.online:
        rows = await _rejected(train + validation, sampler)
        if not revises:
            # The control solves a problem afresh wherever ViL revises it, and so takes as many steps.
            rows = [[each] * len(some) for each, some in zip(train + validation, rows, strict=True)]
        train, validation = (
            [row for some in part for row in some] for part in (rows[: len(train)], rows[len(train) :])
        )
        if not (train and validation):
            raise TandemError(
                f"The verifier rejected no attempt at the {'validation' if train else 'training'} problems. "
                "Take another VERIFIER_MODEL, or set recipe.fill_with_accepted=true."
            )
    is_verified = sampler.settings.tandem.val_reward is None  # a user's reward may go by the source
    return (
        train,
        [replace(each, source=each.columns[BENCHMARK_COLUMN]) if is_verified else each for each in validation],
        test,
    )


async def _rejected(problems: Sequence[Problem], sampler: DataSampler) -> list[list[Problem]]:
    """Have each attempt verified, and return each problem's rows."""
    options = sampler.settings.recipe
    attempts = list(await bins.sampled("attempts", GENERATOR, problems, options["attempts"], sampler))
    asked = [replace(p, messages=DIALOGUE.to_verify(p, each.text), answer="") for p, some in attempts for each in some]
    verifications = await sampler.sample("verifications", VERIFIER, asked, 1, *_decoding(sampler.settings))
    reviewed = [
        [(each, DIALOGUE.read(found.text)) for each in some for found in next(verifications)] for _, some in attempts
    ]
    reviews = [review for some in reviewed for _, review in some]
    sampler.report("attempts verified", len(reviews))
    sampler.report("of those, without a verdict, which accepts", sum(each.verdict is None for each in reviews))
    sampler.report("of those, rejected", sum(not each.accepts for each in reviews))
    rows = [_rows(problem, some, sampler.settings) for problem, some in zip(problems, reviewed, strict=True)]
    sampler.report("rows whose feedback states the answer", sum(row.columns["leaks"] for some in rows for row in some))
    return rows


def _rows(problem: Problem, reviewed: list[tuple[Sample, Review]], settings: Settings) -> list[Problem]:
    def row(attempt: Sample, review: Review, reason: str) -> Problem:
        told = replace(review, feedback=None) if review.accepts else review
        about = {"attempt_score": int(bool(attempt.correct)), "verdict": review.verdict, "feedback": told.feedback}
        columns = bins.row_columns(problem, **about, leaks=gives_away(told.feedback, problem.answer), reason=reason)
        return replace(problem, messages=DIALOGUE.to_revise(problem, attempt.text, told), columns=columns)

    options = settings.recipe
    random.Random(derive_seed("rejected", settings.tandem.data_seed or 0, problem.key)).shuffle(reviewed)
    rows = [row(attempt, review, "rejected") for attempt, review in reviewed if not review.accepts]
    rows.sort(key=lambda each: options["avoid_leaks"] and each.columns["leaks"])
    if options["fill_with_accepted"]:
        rows += [
            row(each, review, "wrongly accepted") for each, review in reviewed if review.accepts and not each.correct
        ]
    return rows[: options["per_problem"]]


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    is_revising = cast.settings.recipe["revise"] and not cast.settings.tandem.online
    firsts = await cast.write(GENERATOR, role="revise" if is_revising else "solve")
    if not cast.settings.tandem.online:
        return [Row(each, grade.reward) for each, grade in zip(firsts, await cast.grade(firsts), strict=True)]
    chains = await asyncio.gather(*(_chain(cast, first) for first in firsts))
    rewards = [chain[-1].reward for chain in chains]
    return [
        replace(row, reward=reward, advantage=reward - fmean(rewards)) if row.group else row
        for chain, reward in zip(chains, rewards, strict=True)
        for row in chain
    ]


async def _chain(cast: Cast, attempt: Response) -> list[Row]:
    """Return a chain's attempts with their own rewards, and between them the verifications, which are only recorded."""
    rows, problem = [], cast.problem
    for _ in range(cast.settings.recipe["rounds"] - 1):
        chat = DIALOGUE.to_verify(problem, attempt.text)
        if not (found := await cast.ask(VERIFIER, chat, *_decoding(cast.settings), role="verify", parent=attempt)):
            break
        review = DIALOGUE.read(found.text)
        rows.append(Row(found, 0, group=None, notes={"verdict": review.verdict}))
        chat = DIALOGUE.to_revise(problem, attempt.text, review)
        revised = [] if review.accepts else await cast.write(GENERATOR, messages=chat, n=1, role="revise", parent=found)
        if not revised:
            break
        rows.insert(-1, await _graded(cast, attempt))
        (attempt,) = revised
    return [*rows, await _graded(cast, attempt)]


async def _graded(cast: Cast, attempt: Response) -> Row:
    return Row(attempt, (await cast.grade([attempt]))[0].reward)


def _decoding(settings: Settings) -> tuple[Any, Any]:
    return settings.recipe["verifier_temperature"], settings.recipe["verifier_tokens"]


def check(settings: Settings) -> None:
    grpo.check(settings)
    options = settings.recipe
    if options["revise"] and VERIFIER not in settings.roles:
        raise TandemError("vil needs VERIFIER_MODEL: a run of stv, such as checkpoints/stv, or any model.")
    if settings.tandem.online and not options["revise"]:
        raise TandemError(
            "tandem.online puts a verifier in the loop, and recipe.revise=false takes it out. Choose one."
        )


def _fault_of(rows: Sequence[Row]) -> str | None:
    verdicts = [row.notes["verdict"] for row in rows if row.response.role == "verify"]
    if verdicts and set(verdicts) == {None}:
        return (
            f"None of {len(verdicts)} verifications has a verdict, so this was plain GRPO. Take another VERIFIER_MODEL."
        )
    if False in verdicts and not any(row.response.role == "revise" for row in rows):
        return (
            "The chats outgrow MAX_PROMPT, so this was plain GRPO. It should hold a problem, a response and feedback."
        )
    return None


def metrics(rows: Sequence[Row]) -> StepSummary:
    """Summarise an online step. An offline step has no figures of its own."""
    firsts = [row.response.grade.correct for row in rows if row.response.role == "solve" and row.response.grade]
    verdicts = [row.notes["verdict"] for row in rows if row.response.role == "verify"]
    if not verdicts:
        return StepSummary({})
    figures = {
        "first_accuracy": fmean(firsts),
        "rounds": sum(bool(row.group) for row in rows) / len(firsts),
        "verdict_rate": fmean(verdict is not None for verdict in verdicts),
        "accept_rate": fmean(verdict is not False for verdict in verdicts),
    }
    return StepSummary(figures, SHOWN, fault=_fault_of(rows))
