"""CoVerRL (Pan et al., arXiv 2603.17775). It needs no answers: one model solves, verifies and revises.

TTRL locks in a majority that is wrong. Here the model must also stand by that majority when it checks it.

    vote       ROLLOUT_N solutions give a label, as in ttrl.py
    V+         m solutions that agree with it are verified once each, and should be found correct
    filter     unless over half of them are, the problem is dropped
    V-         the rarest answer that disagrees is verified m times, and should be found wrong
    revise     each verification that says "wrong" is followed by K new answers, which should agree with the label
    reward     1 for the form, and 1 for what should be
    update     GRPO, with these as groups: the first half of the solutions, V+, V-, and each K revisions
"""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tandem_rlvr import Cast, Problem, Response, Row, Settings, TandemError, Trained, Vote
from tandem_rlvr.recipes import ttrl
from tandem_rlvr.tasks.math.reviews import CLOSINGS, OneChat

roles = {"policy": Trained()}
defaults = ttrl.defaults | {
    "actor_rollout_ref.actor.clip_ratio_high": 0.28,
    "recipe.verifications": 8,  # m, at most
    "recipe.revisions": 6,  # K
    "recipe.filter": True,  # these three are the paper's ablations
    "recipe.negative": "rarest",  # or random
    "recipe.anchored": True,  # else V+ is one solution, verified m times
    "recipe.verify_prompt": None,  # by default those of tasks/math/reviews.py
    "recipe.revise_prompt": None,
}
gpu_defaults = ttrl.gpu_defaults | {"actor_rollout_ref.rollout.n": 32}
miniature_defaults = {"actor_rollout_ref.rollout.n": 16, "recipe.verifications": 4, "recipe.revisions": 2}
step_line = {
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


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    options = cast.settings.recipe
    solutions = await cast.write("policy")
    vote = await Vote.among(solutions)
    rows = await ttrl.solution_rows(solutions, vote, cast.settings)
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
    options = settings.recipe
    for names, is_valid, rule in (
        (("verifications", "revisions"), lambda value: type(value) is int and value >= 2, "a whole number, 2 or more"),
        (("verifications",), lambda value: value % 2 == 0, "even"),
        (("filter", "anchored"), lambda value: type(value) is bool, "true or false"),
        (("negative",), lambda value: value in ("rarest", "random"), "rarest or random"),
        (("verify_prompt", "revise_prompt"), lambda value: isinstance(value, str | None), "text"),
    ):
        if name := next((name for name in names if not is_valid(options[name])), None):
            raise TandemError(f"recipe.{name}={options[name]} must be {rule}.")
    if not all(closing in OneChat.of(options).verify_prompt for closing in CLOSINGS.values()):
        raise TandemError(f"recipe.verify_prompt must show both closing sentences: {' '.join(CLOSINGS.values())}")


def diagnose(rows: Sequence[Row]) -> str | None:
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
            ttrl.diagnose(rows)
            or "No majority had both a second vote and a dissent, so this was TTRL. Raise ROLLOUT_N."
        )
    return None


def metrics(rows: Sequence[Row]) -> dict[str, float]:
    """TTRL's `label_accuracy` is over all problems. The filter raises it by selection, so both are given."""
    found = {"verify/rows": 0, "revise/rows": 0} | ttrl.metrics(rows)
    if "solve/label_accuracy" in found:
        found["label_accuracy_after_filter"] = found["solve/label_accuracy"]
    fates = [row.notes["fate"] for row in rows if row.response.role == "solve"]
    return found | ttrl.means(
        verdict_rate=[row.parts["format"] for row in rows if row.response.role == "verify"],
        **{f"{fate}_frac": [each == fate for each in fates] for fate in FATES},
    )
