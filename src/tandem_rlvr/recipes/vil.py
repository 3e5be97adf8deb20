"""Verifier-in-the-loop training (Wu and Raghunathan, arXiv 2605.30290): a generator learns to use a frozen verifier.

The verifier, which stv.py trains, supplies context. The reward is the final answer's correctness alone.

    offline    as released. The starting model's attempts are verified once, and GRPO trains on revising rejected ones
    online     as the paper describes. An episode is ROLLOUT_N chains, each of attempts until one is accepted, and every
               attempt has its chain's advantage: its last answer's reward, less the mean over the chains
"""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tandem_rlvr import Cast, Helper, Problem, Response, Row, Settings, TandemError, Trained, Workshop
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.workshop import BIN, Built, Sample
from tandem_rlvr.recipes import bins, stv
from tandem_rlvr.tasks.math.reviews import Feedback, Review, gives_away

roles = {"generator": Trained(), "verifier": Helper()}
defaults = {
    **stv.update,
    **bins.defaults,
    "actor_rollout_ref.actor.use_kl_loss": True,
    "actor_rollout_ref.actor.kl_loss_coef": 0.001,
    "actor_rollout_ref.actor.kl_loss_type": "low_var_kl+",  # k3's value, with k2's gradient
    "tandem.online": False,
    "recipe.revise": True,  # false is the baseline of more GRPO, on the same problems
    "recipe.rounds": 3,  # online: attempts in a chain, at most
    "recipe.verifier_temperature": 0.3,
    "recipe.verifier_tokens": 512,
    "recipe.per_problem": 3,  # offline: rows of one problem, at most
    "recipe.fill_with_accepted": False,  # offline: spare places go to wrong attempts that were accepted
    "recipe.avoid_leaks": False,  # offline: feedback that states the answer is taken last
}
gpu_defaults = stv.on_gpus | {
    "data.max_prompt_length": 8192,
    "data.max_response_length": 4096,
    "trainer.total_epochs": 32,
}
miniature_defaults = stv.miniature_defaults
step_line = {"first right": "first_accuracy", "rounds": "rounds"}
DIALOGUE = Feedback()


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], workshop: Workshop) -> Built:
    train, validation, test = await bins.hard_ones("generator", problems, held_out, workshop)
    if workshop.settings.recipe["revise"] and not workshop.settings.tandem.online:
        rows = await _rejected(train + validation, workshop)
        train, validation = (
            [row for some in part for row in some] for part in (rows[: len(train)], rows[len(train) :])
        )
        if not (train and validation):
            raise TandemError(
                f"The verifier rejected no attempt at the {'validation' if train else 'training'} problems. "
                "Take another VERIFIER_MODEL, or set recipe.fill_with_accepted=true."
            )
    is_verified = workshop.settings.tandem.val_reward is None  # a user's reward may go by the source
    return train, [replace(each, source=each.columns[BIN]) if is_verified else each for each in validation], test


async def _rejected(problems: Sequence[Problem], workshop: Workshop) -> list[list[Problem]]:
    """Each problem's rows."""
    options = workshop.settings.recipe
    attempts = list(await bins.sampled("attempts", "generator", problems, options["attempts"], workshop))
    asked = [replace(p, messages=DIALOGUE.to_verify(p, each.text), answer="") for p, some in attempts for each in some]
    verifications = await workshop.sample("verifications", "verifier", asked, 1, *_decoding(workshop.settings))
    reviewed = [
        [(each, DIALOGUE.read(found.text)) for each in some for found in next(verifications)] for _, some in attempts
    ]
    reviews = [review for some in reviewed for _, review in some]
    workshop.report("attempts verified", len(reviews))
    workshop.report("of those, without a verdict, which accepts", sum(each.verdict is None for each in reviews))
    workshop.report("of those, rejected", sum(not each.accepts for each in reviews))
    rows = [_rows(problem, some, workshop.settings) for problem, some in zip(problems, reviewed, strict=True)]
    workshop.report("rows whose feedback states the answer", sum(row.columns["leaks"] for some in rows for row in some))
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
    firsts = await cast.write("generator", role="revise" if is_revising else "solve")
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
    """Its attempts with their own rewards, and between them the verifications, which are only recorded."""
    rows, problem = [], cast.problem
    for _ in range(cast.settings.recipe["rounds"] - 1):
        chat = DIALOGUE.to_verify(problem, attempt.text)
        if not (found := await cast.ask("verifier", chat, *_decoding(cast.settings), role="verify", parent=attempt)):
            break
        review = DIALOGUE.read(found.text)
        rows.append(Row(found, 0, group=None, notes={"verdict": review.verdict}))
        chat = DIALOGUE.to_revise(problem, attempt.text, review)
        revised = (
            [] if review.accepts else await cast.write("generator", messages=chat, n=1, role="revise", parent=found)
        )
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
    bins.check(settings, rounds=2, verifier_tokens=1, per_problem=1)
    options = settings.recipe
    for name in ("revise", "fill_with_accepted", "avoid_leaks"):
        if type(options[name]) is not bool:
            raise TandemError(f"recipe.{name}={options[name]} must be true or false.")
    if type(temperature := options["verifier_temperature"]) not in (int, float) or temperature < 0:
        raise TandemError(f"recipe.verifier_temperature={temperature} must be a number, 0 or more.")
    if options["revise"] and not settings.tandem.verifier:
        raise TandemError("vil needs VERIFIER_MODEL: a run of stv, such as checkpoints/stv, or any model.")
    if settings.tandem.online and not options["revise"]:
        raise TandemError(
            "tandem.online puts a verifier in the loop, and recipe.revise=false takes it out. Choose one."
        )


def diagnose(rows: Sequence[Row]) -> str | None:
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


def metrics(rows: Sequence[Row]) -> dict[str, float]:
    """Of an online step."""
    firsts = [row.response.grade.correct for row in rows if row.response.role == "solve" and row.response.grade]
    verdicts = [row.notes["verdict"] for row in rows if row.response.role == "verify"]
    if not verdicts:
        return {}
    return {
        "first_accuracy": fmean(firsts),
        "rounds": sum(bool(row.group) for row in rows) / len(firsts),
        "verdict_rate": fmean(verdict is not None for verdict in verdicts),
        "accept_rate": fmean(verdict is not False for verdict in verdicts),
    }
