"""STV's prompts, the reading and grading of its verdicts, and the protocol of its evaluation."""

import re
from dataclasses import dataclass

from tandem_rlvr import Grade, Messages, Problem, Sampling, without_thoughts
from tandem_rlvr.recipes.refining.reviews import QUALIFIED, RefineProtocol, Review, followed_by

TASK = "verdict"  # of a row, whose problem is to judge an attempt
ANSWERS = {True: "CORRECT", False: "INCORRECT"}
VERDICT_LINE = re.compile(r"^[ \t#>*_`\d.)-]*(?:final )?VERDICT[ *_`]*:[\s*_`]*(.*)", re.IGNORECASE | re.MULTILINE)
FEEDBACK = re.compile(r"FEEDBACK[*_]*:[*_]*(.*)", re.IGNORECASE | re.DOTALL)
BOTH_VERDICTS = re.compile(r"\bCORRECT\W*(?:or|/|\|)\W*INCORRECT\b", re.IGNORECASE)  # as the request has them
VERDICT_WORD = re.compile(rf"({QUALIFIED}\W+(?:\w+ )?)?\b(?:(CORRECT)|INCORRECT|WRONG)\b", re.IGNORECASE)
NO_FEEDBACK = re.compile(r"(?:(?:none|n/a)\.?)?", re.IGNORECASE)


def _verdicts_in(text: str) -> list[bool]:
    """Return the verdicts in a text.

    A qualified one, such as PARTIALLY CORRECT, rejects, and NOT WRONG is no verdict.
    """
    return [bool(right and not qualified) for qualified, right in VERDICT_WORD.findall(text) if right or not qualified]


def _verdicts_on(line: str) -> list[bool]:
    """Return the verdicts that follow a verdict's label on a line, where a plain "no" also rejects."""
    return (
        [False] if re.match(r"(?:NO|FALSE|INVALID|REJECT\w*|FAIL\w*)\W*$", line, re.IGNORECASE) else _verdicts_in(line)
    )


@dataclass(frozen=True)
class Feedback:
    """The dialogue in which a verifier reads the attempt afresh, and the generator gets its feedback alone."""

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
        """Read a verification.

        The last verdict line decides. Without one, any word of rejection in the reply rejects.
        """
        reply = BOTH_VERDICTS.sub("?", without_thoughts(verification))
        on_lines = [said[0] for line in VERDICT_LINE.findall(reply) if (said := _verdicts_on(line))]
        anywhere = _verdicts_in(reply)
        verdict = on_lines[-1] if on_lines else all(anywhere) if anywhere else None
        feedback = found[1].strip() if (found := FEEDBACK.search(reply)) else ""
        return Review(verdict, verdict is not False, None if NO_FEEDBACK.fullmatch(feedback) else feedback)

    def to_revise(self, problem: Problem, attempt: str, review: Review) -> Messages:
        request = f"{self.before_feedback}{review.feedback or self.notice}{self.after_feedback}"
        return followed_by(problem.messages, attempt, request)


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


def grade_of_verdict(row: Problem, verification: str) -> Grade:
    """Grade a verification.

    It earns 1 if its verdict is true and its feedback field is filled, even if only with None.
    """
    if (verdict := Feedback().read(verification).verdict) is None:
        return Grade(0.0, False, "no_answer")
    field = FEEDBACK.search(without_thoughts(verification))
    is_right = ANSWERS[verdict] == row.answer and bool(field and field[1].strip())
    return Grade(float(is_right), is_right)


PROTOCOL = RefineProtocol(
    "stv",
    Feedback(),
    rounds=20,
    verifies_last=True,
    samples=32,
    sampling=Sampling(1.0, max_tokens=4096),
    verifier_sampling=Sampling(0.3, max_tokens=512),
    works_without_verifier=True,
)
