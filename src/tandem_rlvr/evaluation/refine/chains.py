"""One chain: an attempt, its verification, and so on until one is accepted or the rounds run out."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.responses import Grade, Judge, Response, Sampler
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.evaluation.protocol import CONTEXT_MARGIN
from tandem_rlvr.evaluation.refine.protocols import Protocol
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade

Round = dict[str, Any]  # as refine.json has it
FROM_GRADER = ("correct", "status", "repeats")  # its keys that `graded` adds


@dataclass(frozen=True)
class Speaker:
    """A model in its engines. Only text passes between two, so their tokenizers may differ."""

    sampler: Sampler
    writer: Writer
    context_tokens: int

    async def answer(
        self, problem: Problem, chat: Messages, sampling: Sampling, seed: int, parent: Response | None
    ) -> Response | None:
        """None if the chat leaves no room, as it is never cut."""
        (ids,) = self.sampler.tokenizer.prompt_ids([chat])
        if (budget := min(sampling.max_tokens, self.context_tokens - len(ids) - CONTEXT_MARGIN)) < 1:
            return None
        sampling = replace(sampling, max_tokens=budget)
        return await self.sampler.write(self.writer, problem, ids, sampling, seed, parent=parent)


async def run_chain(
    problem: Problem, protocol: Protocol, generator: Speaker, verifier: Speaker, sampling: Sampling, seed: int
) -> list[Round]:
    """The first attempt depends on neither the verifier nor the protocol's prompts."""
    dialogue, rounds = protocol.dialogue, list[Round]()
    attempt = await generator.answer(problem, problem.messages, sampling, seed, None)
    while attempt:
        number, latest = len(rounds), _round(attempt)
        rounds.append(latest)
        if not protocol.is_verified(number):
            return rounds
        chat, decoding = dialogue.to_verify(problem, attempt.text), protocol.verifier_sampling or sampling
        verification = await verifier.answer(problem, chat, decoding, derive_seed("verify", seed, number), attempt)
        if not verification:
            break
        review = dialogue.read(verification.text)
        latest |= {"verdict": review.verdict, "accepted": review.accepts, "feedback": review.feedback}
        latest |= {"verification": verification.text, "verifier_tokens": len(verification.token_ids)}
        if review.accepts or len(rounds) == protocol.rounds:
            return rounds
        chat = dialogue.to_revise(problem, attempt.text, review)
        attempt = await generator.answer(problem, chat, sampling, derive_seed("revise", seed, number), verification)
    rounds[-1]["out_of_room"] = True
    return rounds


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
        each | {"correct": found.correct, "status": found.status, "repeats": again}
        for each, found, again in zip(rounds, grades, repeats, strict=True)
    ]


def _has_same_answer(revision: str, earlier: str) -> bool:
    answer = final_answer(earlier)
    return answer is not None and grade(revision, answer).correct
