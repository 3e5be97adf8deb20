"""Asking a model to verify an attempt and to revise it, and reading its verdict, as CoVerRL and STV each do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.thinking import without_thoughts


@dataclass(frozen=True)
class Review:
    """A verification, read."""

    verdict: bool | None  # None if it is not stated in the form that was asked for
    accepts: bool  # the verdict, else what the protocol makes of the text
    feedback: str | None


class Dialogue(Protocol):
    def to_verify(self, problem: Problem, attempt: str) -> Messages: ...

    def read(self, verification: str) -> Review: ...

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages: ...


def _then(chat: Messages, answer: str, request: str) -> Messages:
    return [*chat, {"role": "assistant", "content": answer}, {"role": "user", "content": request}]


CLOSINGS = {True: "Therefore, the answer is correct.", False: "Therefore, the answer is wrong."}
QUALIFIED = r"(?:not|n't|never|partially|partly|mostly|almost|nearly|half)"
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
    """CoVerRL's: the model checks its own last message, and then answers again."""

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
        return _then(problem.messages, attempt, self.verify_prompt)

    def read(self, verification: str) -> Review:
        """Without a closing sentence, the last judgement of the answer decides, and without one any stated doubt."""
        reply = without_thoughts(verification).rstrip()
        verdict = next((said for said, closing in CLOSINGS.items() if reply.endswith(closing)), None)
        stated = STATED.findall(reply)
        judgements = [bool(praise) != bool(qualified) for supposed, qualified, praise in stated if not supposed]
        return Review(verdict, judgements[-1] if judgements else not _has_doubts(reply), verification)

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages:
        return _then(self.to_verify(problem, attempt), review.feedback or "", self.revise_prompt)


VERDICT_LINE = re.compile(r"^[ \t#>*_`\d.)-]*(?:final )?VERDICT[ *_`]*:[\s*_`]*(.*)", re.IGNORECASE | re.MULTILINE)
FEEDBACK = re.compile(r"FEEDBACK[*_]*:[*_]*(.*)", re.IGNORECASE | re.DOTALL)
BOTH_VERDICTS = re.compile(r"\bCORRECT\W*(?:or|/|\|)\W*INCORRECT\b", re.IGNORECASE)  # as the request has them
VERDICT_WORD = re.compile(rf"({QUALIFIED}\W+(?:\w+ )?)?\b(?:(CORRECT)|INCORRECT|WRONG)\b", re.IGNORECASE)
NO_FEEDBACK = re.compile(r"(?:(?:none|n/a)\.?)?", re.IGNORECASE)


def _verdicts_in(text: str) -> list[bool]:
    """A qualified verdict, such as NOT CORRECT or PARTIALLY CORRECT, rejects. NOT WRONG says neither."""
    return [bool(right and not qualified) for qualified, right in VERDICT_WORD.findall(text) if right or not qualified]


def _verdicts_on(line: str) -> list[bool]:
    """After its label, a verdict may also be a plain no."""
    return (
        [False] if re.match(r"(?:NO|FALSE|INVALID|REJECT\w*|FAIL\w*)\W*$", line, re.IGNORECASE) else _verdicts_in(line)
    )


@dataclass(frozen=True)
class Feedback:
    """STV's: a verifier reads the attempt afresh, and the generator gets its feedback alone."""

    before_problem: str = "Here are a problem and an attempt to solve it.\n\nProblem:\n"
    before_attempt: str = "\n\nAttempt:\n"
    request: str = (
        "\n\nIs the attempt's final answer right? If it is not, point out its specific errors in three sentences at "
        "most. Do not solve the problem, and do not give the answer away. Reply in this form:\n"
        "VERDICT: CORRECT or INCORRECT\nFEEDBACK: the errors, or None if the answer is right"
    )
    before_feedback: str = "A verifier rejected your solution, and said:\n"
    notice: str = "The final answer is wrong."  # in place of feedback that is missing
    after_feedback: str = "\n\n" + r"Write a corrected solution, and put your final answer inside \boxed{}."

    def to_verify(self, problem: Problem, attempt: str) -> Messages:
        content = f"{self.before_problem}{problem.question}{self.before_attempt}{attempt}{self.request}"
        return [{"role": "user", "content": content}]

    def read(self, verification: str) -> Review:
        """The last line with a verdict decides. A reply without one rejects if any of its words for a verdict does."""
        reply = BOTH_VERDICTS.sub("?", without_thoughts(verification))
        on_lines = [said[0] for line in VERDICT_LINE.findall(reply) if (said := _verdicts_on(line))]
        anywhere = _verdicts_in(reply)
        verdict = on_lines[-1] if on_lines else all(anywhere) if anywhere else None
        feedback = found[1].strip() if (found := FEEDBACK.search(reply)) else ""
        return Review(verdict, verdict is not False, None if NO_FEEDBACK.fullmatch(feedback) else feedback)

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages:
        request = f"{self.before_feedback}{review.feedback or self.notice}{self.after_feedback}"
        return _then(problem.messages, attempt, request)


@dataclass(frozen=True)
class Privileged:
    """What STV's teacher is told beyond what its student is."""

    before_reference: str = "\n\nFor your eyes alone, a right solution:\n"
    if_right: str = "\n\nThe attempt's final answer is right."
    if_wrong: str = "\n\nThe attempt's final answer is wrong."
    caution: str = (
        " Use that solution only to judge. Criticise the attempt on its own terms, and never mention the solution."
    )

    def to_verify(self, student_prompt: Messages, reference: str, is_right: bool) -> Messages:
        asked, request = student_prompt[-1]["content"], Feedback.request
        told = f"{self.before_reference}{reference}{self.if_right if is_right else self.if_wrong}{self.caution}"
        return [{"role": "user", "content": f"{asked.removesuffix(request)}{told}{request}"}]


def gives_away(feedback: str | None, gold: str) -> bool:
    """Whether the feedback states the gold, as it is spelled, and not as part of a longer number or word."""
    spelled = r"\s*".join(map(re.escape, "".join(gold.strip("$ ").split())))
    return bool(spelled and feedback and re.search(rf"(?<![\w.-])(?<!\d,){spelled}(?!\w|[.,]\d)", feedback))
