"""CoVerRL's prompts, the reading of its verdicts, and the protocol of its evaluation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tandem_rlvr import Messages, Problem, Sampling, without_thoughts
from tandem_rlvr.recipes.refining.reviews import QUALIFIED, RefineProtocol, Review, followed_by

CLOSINGS = {True: "Therefore, the answer is correct.", False: "Therefore, the answer is wrong."}
STATED = re.compile(
    r"(\b(?:if|whether)(?: \w+){1,3} )?"  # which makes it no judgement
    rf"\b(?:answer|solution)\W+(?:\w+ ){{0,3}}?(?:is|was|seems|looks)( ?{QUALIFIED})?\W+(?:\w+ly |quite |indeed )?"
    r"(?:(correct|right)|wrong|incorrect)\b",
    re.IGNORECASE,
)
# The first group holds the denial in "I found no mistake" and "nothing is wrong".
DOUBT = re.compile(r"((?:\b(?:no|not|nothing|without)|n't)(?: \w+){0,3}? )?(?:wrong|incorrect|mistake)", re.IGNORECASE)


def _has_doubts(text: str) -> bool:
    return any(not denial for denial in DOUBT.findall(text))


@dataclass(frozen=True)
class OneChat:
    """The dialogue in which a model checks its own last message, and then answers again."""

    verify_prompt: str = (
        "Check your solution step by step. If a step is faulty, name it and explain the fault. "
        f"End with exactly one of these two sentences:\n{CLOSINGS[True]}\n{CLOSINGS[False]}"
    )
    revise_prompt: str = (
        r"You found your answer to be wrong. Think it through again, and put your new final answer inside \boxed{}."
    )

    @classmethod
    def of(cls, recipe_settings: Mapping[str, Any]) -> "OneChat":
        return cls(**{key: text for key in ("verify_prompt", "revise_prompt") if (text := recipe_settings.get(key))})

    def to_verify(self, problem: Problem, attempt: str) -> Messages:
        return followed_by(problem.messages, attempt, self.verify_prompt)

    def read(self, verification: str) -> Review:
        """Read a verification.

        Without a closing sentence its last judgement decides, and without one any doubt rejects.
        """
        reply = without_thoughts(verification).rstrip()
        verdict = next((said for said, closing in CLOSINGS.items() if reply.endswith(closing)), None)
        stated = STATED.findall(reply)
        judgements = [bool(praise) != bool(qualified) for supposed, qualified, praise in stated if not supposed]
        return Review(verdict, judgements[-1] if judgements else not _has_doubts(reply), verification)

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages:
        return followed_by(self.to_verify(problem, attempt), review.feedback or "", self.revise_prompt)


PROTOCOL = RefineProtocol(
    "coverrl",
    OneChat(),
    rounds=2,
    verifies_last=False,
    samples=16,
    sampling=Sampling(0.6, top_p=0.95, max_tokens=2048),
    benchmarks="math500,amc22_23,aime24,gpqa",
)
