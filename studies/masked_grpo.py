"""A control of solo_cost.yaml: GRPO that trains on only the tokens which the word schedule would give the senior.

The model writes the whole response. So it trains on as many tokens as tandem does, and in the same places, but no
junior is involved.
"""

from functools import cache
from typing import Any

from tandem_rlvr import Cast, Problem, Response, Row
from tandem_rlvr.core.writing.schedules import Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.recipes.grpo import check, roles

__all__ = ["check", "roles"]


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    responses = await cast.write("policy")
    grades = await cast.grade(responses)
    return [Row(each, grade.reward, weights=seniors_share(each)) for each, grade in zip(responses, grades, strict=True)]


def seniors_share(response: Response) -> list[int]:
    return Baton(Schedule("word"), vocabulary_of(response.tokenizer), response.seed).follow(response.token_ids)


@cache
def vocabulary_of(tokenizer: Any) -> Vocabulary:
    return Vocabulary(tokenizer)
