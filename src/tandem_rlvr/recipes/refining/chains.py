"""One chain: an attempt, its verification, and so on until one is accepted or the rounds run out."""

import asyncio
import math
from typing import Any

from tandem_rlvr import Cast, Grade, Problem, Response, derive_seed, gives_away
from tandem_rlvr.core.responses import Judge
from tandem_rlvr.recipes.refining.reviews import RefineProtocol, Review
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade

Round = dict[str, Any]  # as refine.json has it
FROM_GRADER = ("correct", "status", "repeats", "leaks")  # the keys that `graded` adds to a round
UNVERIFIED = Review(None, False, None)
GENERATOR, VERIFIER = "generator", "verifier"  # the roles of a chain's cast, whatever a recipe calls their models


async def run_chain(cast: Cast, protocol: RefineProtocol, has_verifier: bool) -> list[Round]:
    """Play one chain. Its seeds depend on the round alone, so that different verifiers are compared on equal noise."""
    problem, dialogue, rounds = cast.problem, protocol.dialogue, list[Round]()
    own = protocol.verifier_sampling
    decoding: dict[str, Any] = {"temperature": own.temperature, "max_tokens": own.max_tokens} if own else {}
    attempts = await cast.write(GENERATOR)
    while attempts:
        (attempt,), number, review = attempts, len(rounds), UNVERIFIED
        parent = attempt
        rounds.append(latest := _round(attempt))
        if not protocol.is_verified(number):
            return rounds
        if has_verifier:
            chat, seed = dialogue.to_verify(problem, attempt.text), derive_seed("verify", cast.seed, number)
            verifications = await cast.write(VERIFIER, messages=chat, parent=attempt, seed=seed, **decoding)
            if not verifications:
                break
            (parent,) = verifications
            review = dialogue.read(parent.text)
            latest |= {"verdict": review.verdict, "accepted": review.accepts, "feedback": review.feedback}
            latest |= {"verification": parent.text, "verifier_tokens": len(parent.token_ids)}
        is_spent = sum(map(tokens_in, rounds)) >= (protocol.token_budget or math.inf)
        if review.accepts or len(rounds) == protocol.rounds or is_spent:
            return rounds
        chat = problem.messages if protocol.best_of_n else dialogue.to_revise(problem, attempt.text, review)
        attempts = await cast.write(
            GENERATOR, messages=chat, parent=parent, seed=derive_seed("revise", cast.seed, number)
        )
    rounds[-1]["out_of_room"] = True
    return rounds


def tokens_in(each: Round) -> int:
    return len(each["token_ids"]) + each["verifier_tokens"]


def _round(attempt: Response) -> Round:
    unverified = dict.fromkeys(("verdict", "accepted", "feedback", "verification"))
    return {
        "text": attempt.text,
        "token_ids": attempt.token_ids,
        "seed": attempt.seed,
        "finish_reason": attempt.finish_reason,
        **unverified,
        "verifier_tokens": 0,
        "out_of_room": False,
    }


async def graded(rounds: list[Round], problem: Problem, judge: Judge) -> list[Round]:
    """Return the rounds with their grades. No verdict depends on a grade, so a saved chain can be graded again."""
    attempts = (
        Response([], each["seed"], each["token_ids"], [1] * len(each["token_ids"]), problem=problem, text=each["text"])
        for each in rounds
    )
    grades: list[Grade] = await asyncio.gather(*map(judge, attempts))
    texts = [each["text"] for each in rounds]
    repeats = await asyncio.to_thread(lambda: [False, *map(_has_same_answer, texts[1:], texts)])
    return [
        each
        | {"correct": found.correct, "status": found.status, "repeats": again}
        | {"leaks": gives_away(each["feedback"], problem.answer)}
        for each, found, again in zip(rounds, grades, repeats, strict=True)
    ]


def _has_same_answer(revision: str, earlier: str) -> bool:
    answer = final_answer(earlier)
    return answer is not None and grade(revision, answer).correct
