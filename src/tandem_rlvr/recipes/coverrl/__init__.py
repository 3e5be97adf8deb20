"""CoVerRL (Pan et al., arXiv 2603.17775). It needs no answers: one model solves, verifies and revises.

TTRL locks in a majority that is wrong. Here the model must also stand by that majority when it checks it.

    vote       ROLLOUT_N solutions give a label, as in ttrl.py
    V+         m solutions that agree with it are verified once each, and should be found correct
    filter     unless over half of them are, the problem is dropped
    V-         the rarest answer that disagrees is verified m times, and should be found wrong
    revise     each verification that says "wrong" is followed by K new answers, which should agree with the label
    reward     1 for the form, and 1 for what should be
    update     GRPO, with these as groups: the first half of the solutions, V+, V-, and each K revisions.
               Solutions, verifications and revisions go into separate mini-batches, in that order
"""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from tandem_rlvr import (
    Cast,
    Evaluation,
    Problem,
    Response,
    Row,
    Settings,
    StepSummary,
    TandemError,
    Trained,
    Vote,
    derive_seed,
)
from tandem_rlvr.recipes import miniature, ttrl

from .dialogue import CLOSINGS, PROTOCOL, OneChat

roles = {"policy": Trained()}
ON_THE_MINIATURE = {"actor_rollout_ref.rollout.n": 16, "recipe.verifications": 4, "recipe.revisions": 2}
SHOWN = {
    "majority": "majority_ratio",
    "label right": "label_accuracy",
    "filtered": "filtered_frac",
    "then right": "label_accuracy_after_filter",
    "verdicts": "verdict_rate",
    "revisions": "revise/rows",
}
# What becomes of a problem. Under the first three it is trained on.
FATES = VERIFIED, UNANIMOUS, SCATTERED, FILTERED, OVERLONG = (
    "verified",
    "unanimous",
    "scattered",
    "filtered",
    "overlong",
)


class Options(ttrl.Options):
    verifications: int = Field(8, ge=2, multiple_of=2, description="m: the verifications in each set, at most")
    revisions: int = Field(6, ge=2, description="K: the new answers after a rejection")
    filter: bool = Field(True, description="false is the ablation in which no problem is dropped")
    drop_share: float = Field(0.0, ge=0, lt=1, description="the filter's control: this share is dropped at random")
    negative: Literal["rarest", "random"] = Field("rarest", description="which dissenting solution V- verifies")
    anchored: bool = Field(True, description="false is the ablation in which V+ verifies one solution m times")
    verify_prompt: str | None = Field(None, description="the request to verify; null for ours")
    revise_prompt: str | None = Field(None, description="the request to revise; null for ours")


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    found = ttrl.defaults(device, asked) | {"actor_rollout_ref.actor.clip_ratio_high": 0.28}
    has_rows = "tandem.mini_batch_rows" in {*found, *asked}
    if has_rows and "actor_rollout_ref.actor.ppo_mini_batch_size" not in asked:  # MINI_BATCH counts whole problems.
        found["tandem.one_role_per_update"] = True
    if device == "gpu":
        return found | {"actor_rollout_ref.rollout.n": 32}
    return found | ON_THE_MINIATURE if miniature.defaults(asked) else found


def evaluations(settings: Settings) -> list[Evaluation | str]:
    from tandem_rlvr.recipes.refining.evaluation import Refine

    return ["solo", Refine(protocol=replace(PROTOCOL, dialogue=OneChat.of(settings.recipe)))]


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    options = cast.settings.recipe
    solutions = await cast.write("policy")
    vote = await Vote.among(solutions)
    rows = await ttrl.solution_rows(solutions, vote, cast.settings)
    if random.Random(derive_seed("drop", solutions[0].seed)).random() < options["drop_share"]:
        return _ending(rows, FILTERED)
    agreeing, dissenting = ([row.response for row in rows if row.parts["accuracy"] == side] for side in (1, 0))
    m = min(options["verifications"], len(agreeing)) // 2 * 2
    if not (dissenting and m):
        return _ending(rows, SCATTERED if dissenting else UNANIMOUS)

    draws = random.Random(solutions[0].seed)
    anchors = agreeing[:m] if options["anchored"] else [draws.choice(agreeing)] * m
    positives = await _verify(cast, vote, anchors, should_accept=True)
    if len(positives) < m:
        return _ending(rows + positives, OVERLONG)
    if options["filter"] and 2 * sum(row.notes["accepts"] for row in positives) <= m:
        return _ending(rows + positives, FILTERED)

    rarest = min(dissenting, key=lambda solution: vote.count(solution) or math.inf)
    dissent = rarest if options["negative"] == "rarest" else draws.choice(dissenting)
    negatives = await _verify(cast, vote, [dissent] * m, should_accept=False)
    if not negatives:
        return _ending(rows + positives, OVERLONG)

    rejections = [row.response for row in positives + negatives if row.notes["verdict"] is False]
    revised = await asyncio.gather(*(_revise(cast, vote, each, f"revise{n}") for n, each in enumerate(rejections)))
    return _ending(rows + positives + negatives + [row for some in revised for row in some], VERIFIED)


async def _verify(cast: Cast, vote: Vote, solutions: Sequence[Response], should_accept: bool) -> list[Row]:
    chat, group, rows = OneChat.of(cast.settings.recipe), "verify+" if should_accept else "verify-", []
    requests = (
        cast.write("policy", messages=chat.to_verify(cast.problem, each.text), n=1, role="verify", parent=each)
        for each in solutions
    )
    for verification in (each for some in await asyncio.gather(*requests) for each in some):
        review = chat.read(verification.text)
        scores = review.verdict is not None, review.accepts == should_accept
        rows.append(ttrl.row(verification, group, vote, *scores, verdict=review.verdict, accepts=review.accepts))
    return rows


async def _revise(cast: Cast, vote: Vote, verification: Response, group: str) -> list[Row]:
    chat, solution, k = OneChat.of(cast.settings.recipe), verification.parent, cast.settings.recipe["revisions"]
    assert solution
    messages = chat.to_revise(cast.problem, solution.text, chat.read(verification.text))
    revisions = await cast.write("policy", messages=messages, n=k, role="revise", parent=verification)
    return await ttrl.answer_rows(revisions, vote, group)


def _ending(rows: list[Row], fate: str) -> list[Row]:
    is_dropped = fate in (FILTERED, OVERLONG)
    return [replace(row, group=None if is_dropped else row.group, notes={**row.notes, "fate": fate}) for row in rows]


def check(settings: Settings) -> None:
    ttrl.check(settings)
    if settings.recipe["drop_share"] and settings.recipe["filter"]:
        raise TandemError("recipe.drop_share takes the filter's place, so set recipe.filter=false too.")
    if settings.tandem.environment:
        raise TandemError("CoVerRL's dialogue holds each solution as one message, so it cannot go with RL_ENV.")
    if not all(closing in OneChat.of(settings.recipe).verify_prompt for closing in CLOSINGS.values()):
        raise TandemError(f"recipe.verify_prompt must show both closing sentences: {' '.join(CLOSINGS.values())}")


def _fault_of(rows: Sequence[Row]) -> str | None:
    fates = Counter(row.notes["fate"] for row in rows if row.response.role == "solve")
    verifications = [row for row in rows if row.response.role == "verify"]
    has_rejected = any(row.notes["verdict"] is False and row.group for row in verifications)
    has_revised = any(row.response.role == "revise" for row in rows)
    if fates[OVERLONG] > fates[VERIFIED] + fates[FILTERED] or (has_rejected and not has_revised):
        return "The chats outgrow MAX_PROMPT. It should hold a problem, two responses and both requests."
    if verifications and not any(row.parts["format"] for row in verifications):
        cut = fmean(row.response.finish_reason == "length" for row in verifications)
        return (
            f"None of {len(verifications)} verifications ends with a verdict, so nothing is revised; {cut:.0%} reached "
            "MAX_RESPONSE. Try a stronger model, or reword recipe.verify_prompt."
        )
    if fates and fates[FILTERED] == fates.total():
        return "The filter dropped every problem, as the model rejects its own majorities. Try easier problems."
    if fates[SCATTERED] and not verifications:
        return (
            ttrl.fault_of(rows)
            or "No majority had both a second vote and a dissent, so this was TTRL. Raise ROLLOUT_N."
        )
    return None


def metrics(rows: Sequence[Row]) -> StepSummary:
    """Summarise a step. The filter raises the labels' accuracy by selection, so it is given both before and after."""
    found = {"verify/rows": 0, "revise/rows": 0} | ttrl.figures(rows)
    if "solve/label_accuracy" in found:
        found["label_accuracy_after_filter"] = found["solve/label_accuracy"]
    fates = [row.notes["fate"] for row in rows if row.response.role == "solve"]
    found |= ttrl.means(
        verdict_rate=[row.parts["format"] for row in rows if row.response.role == "verify"],
        **{f"{fate}_frac": [each == fate for each in fates] for fate in FATES},
    )
    return StepSummary(found, SHOWN, fault=_fault_of(rows))
