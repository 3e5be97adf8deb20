"""Two controls of solo_cost.yaml. The model trains on only the tokens that the word schedule would give the senior.

No second model is involved. `recipe.junior` says what stands in the junior's places:

    itself     the model's own tokens. This is GRPO on as many tokens as tandem trains on, and in the same places
    perfect    the right tokens, for as long as the senior's have kept to a right solution of the built-in task
"""

import asyncio
import re
from functools import cache
from itertools import product, takewhile
from operator import eq
from typing import Any, Literal

from pydantic import BaseModel

from tandem_rlvr import Cast, Problem, Response, Row
from tandem_rlvr.core.writing.schedules import Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.recipes.grpo import check, roles

__all__ = ["check", "roles"]


class Options(BaseModel):
    junior: Literal["itself", "perfect"] = "itself"


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    responses = await cast.write("policy")
    seeds = [response.seed for response in responses]  # These draw the authors, also after a correction.
    if cast.settings.recipe["junior"] == "perfect":
        responses = await asyncio.gather(*(with_perfect_junior(cast, response) for response in responses))
    grades = await cast.grade(responses)
    rows = []
    for response, seed, grade in zip(responses, seeds, grades, strict=True):
        weights = seniors_places(response.tokenizer, response.token_ids, seed)
        rows.append(Row(response, grade.reward, weights=weights, notes={"seniors_places": weights}))
    return rows


async def with_perfect_junior(cast: Cast, response: Response) -> Response:
    """Correct each error in a junior's place, and have the model go on from the end of that turn."""
    model: Any = response.tokenizer
    seed, question = response.seed, cast.problem.messages[-1]["content"]
    while True:
        right, kept = nearest_solution(model.tokenizer, question, response.token_ids)
        rest = seniors_places(model, right, seed)[kept:]
        juniors_turn = len(list(takewhile(lambda is_seniors: not is_seniors, rest)))
        if not juniors_turn:  # The text is right to its end, or the first error is the senior's.
            return response
        (continued,) = await cast.write("policy", prefix=right[: kept + juniors_turn], n=1, parent=response)
        # A prefix is never trained on. The model sampled this one up to the correction, so that part is its own again.
        continued.logprobs[:kept], continued.senior_mask[:kept] = response.logprobs[:kept], response.senior_mask[:kept]
        continued.prefix_length = 0
        response = continued


def nearest_solution(tokenizer: Any, question: str, token_ids: list[int]) -> tuple[list[int], int]:
    """Return the right solution that the tokens follow for longest, and the number of tokens that follow it.

    The right solutions have the worked examples' form, with the two numbers of each step in either order.
    """
    (factors,) = re.findall(r"(\d+) \* (\d+)", question)
    (added,) = re.findall(r"\d+", question.replace(" * ".join(factors), "", 1))
    multiplied = int(factors[0]) * int(factors[1])
    terms, total = (str(multiplied), added), multiplied + int(added)
    solutions = [
        tokenizer.encode(
            f"First, {' * '.join(first)} = {multiplied}.\n\nNext, {' + '.join(second)} = {total}.\n\n"
            f"The answer is \\boxed{{{total}}}.{tokenizer.eos_token}",
            add_special_tokens=False,
        )
        for first, second in product((factors, factors[::-1]), (terms, terms[::-1]))
    ]
    followed = ((each, sum(takewhile(bool, map(eq, each, token_ids)))) for each in solutions)
    return max(followed, key=lambda found: found[1])


def seniors_places(model: Any, token_ids: list[int], seed: int) -> list[int]:
    """Return 1 for each token that the word schedule gives the senior, and 0 for the others."""
    return Baton(Schedule("word"), _vocabulary_of(model.tokenizer), seed).follow(token_ids)


@cache
def _vocabulary_of(tokenizer: Any) -> Vocabulary:
    return Vocabulary(tokenizer)
