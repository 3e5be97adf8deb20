"""The listener recipe: GRPO whose reward also counts how well a frozen junior follows the senior.

It is tandem's obvious rival, as it rewards legibility directly (compare REMUL, arXiv 2602.16154). The senior writes
alone. A wrong response gets no bonus, so it can never outrank a right one.

    reward           1 + weight * bonus for a right response, and 0 for a wrong one
    takeover         the bonus is 1 if the junior finishes rightly from the end of a random step, else 0
    cross_entropy    the bonus is exp(-c), where c is the junior's mean surprise at the response, in nats a token

The second bonus can be gamed by padding with predictable text, so watch the responses' length.
"""

import asyncio
import math
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from tandem_rlvr import Cast, Frozen, Problem, Response, Row, Settings, TandemError, Trained, step_ends
from tandem_rlvr.recipes import grpo

roles = {"senior": Trained(), "junior": Frozen(takes_turns=False)}


class Options(BaseModel):
    bonus: Literal["takeover", "cross_entropy"] = Field("takeover", description="takeover or cross_entropy")
    weight: float = Field(0.5, gt=0, allow_inf_nan=False, description="the most that the bonus adds to a reward")


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    responses = await cast.write("senior")
    grades = await cast.grade(responses)
    bonus_of = takeover if cast.settings.recipe["bonus"] == "takeover" else cross_entropy

    async def row(response: Response, reward: float, is_right: bool) -> Row:
        if not is_right:
            return Row(response, reward)
        bonus = await bonus_of(response, cast)
        return Row(response, reward + cast.settings.recipe["weight"] * bonus, parts={"bonus": bonus})

    return await asyncio.gather(*(row(r, g.reward, g.correct) for r, g in zip(responses, grades, strict=True)))


async def takeover(response: Response, cast: Cast) -> float:
    if not (ends := step_ends(response)):
        return 0.0  # The response gives the junior no reasoning to go on from.
    prefix = response.token_ids[: random.Random(response.seed).choice(ends)]
    (grade,) = await cast.grade(await cast.write("junior", n=1, prefix=prefix, role="take over", parent=response))
    return float(grade.correct)


async def cross_entropy(response: Response, cast: Cast) -> float:
    (logprobs,) = await cast.score("junior", [response])
    return math.exp(fmean(logprobs))


def metrics(rows: Sequence[Row]) -> dict[str, float]:
    bonuses = [row.parts["bonus"] for row in rows if row.parts]
    return {"bonus": fmean(bonuses)} if bonuses else {}


def check(settings: Settings) -> None:
    grpo.check(settings)
    if (reward := str(settings.reward.custom_reward_function)) in ("random", "format", "wrong"):
        raise TandemError(
            f"The listener pays its bonus for right answers alone, so REWARD={reward} would be no control. Give that "
            "reward to vanilla_grpo."
        )
