"""One chain: an attempt, its verification, and so on until one is accepted or the rounds run out."""

import asyncio
import math
from typing import Any

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Grade, Judge, Response
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.speaker import Speaker
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.evaluation.refine.protocols import Protocol
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.math.reviews import Review, gives_away

Round = dict[str, Any]  # as refine.json has it
FROM_GRADER = ("correct", "status", "repeats", "leaks")  # its keys that `graded` adds
UNVERIFIED = Review(None, False, None)


async def run_chain(
    problem: Problem, protocol: Protocol, generator: Speaker, verifier: Speaker | None, sampling: Sampling, seed: int
) -> list[Round]:
    """The first attempt depends on neither the verifier nor the protocol's prompts."""
    dialogue, rounds = protocol.dialogue, list[Round]()
    attempt = await generator.answer(problem, problem.messages, sampling, seed)
    while attempt:
        number, latest, review, parent = len(rounds), _round(attempt), UNVERIFIED, attempt
        rounds.append(latest)
        if not protocol.is_verified(number):
            return rounds
        if verifier:
            chat, decoding = dialogue.to_verify(problem, attempt.text), protocol.verifier_sampling or sampling
            found = await verifier.answer(problem, chat, decoding, derive_seed("verify", seed, number), parent=attempt)
            if not found:
                break
            review, parent = dialogue.read(found.text), found
            latest |= {"verdict": review.verdict, "accepted": review.accepts, "feedback": review.feedback}
            latest |= {"verification": found.text, "verifier_tokens": len(found.token_ids)}
        is_spent = sum(map(tokens_in, rounds)) >= (protocol.token_budget or math.inf)
        if review.accepts or len(rounds) == protocol.rounds or is_spent:
            return rounds
        chat = problem.messages if protocol.best_of_n else dialogue.to_revise(problem, attempt.text, review)
        attempt = await generator.answer(problem, chat, sampling, derive_seed("revise", seed, number), parent=parent)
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
    """No verdict in a chain depends on a grade, so a saved one can be graded again."""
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
