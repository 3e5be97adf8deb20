"""A majority vote among answers, which count as one if the grader holds each of them equivalent to each other."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tandem_rlvr.core.problem import require_task
from tandem_rlvr.core.responses import Response
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.verdict import Verdict, grade_of

# An answer that the grader cannot evaluate would cost its time limit against every other.
MOST_FAILURES = 2


@dataclass(frozen=True)
class Vote:
    """The commonest answer among some responses to a maths problem. On a tie, that of the earliest response."""

    label: str | None  # in its commonest spelling; None if no response has an answer
    ratio: float  # the label's share of the responses that have an answer
    counts: Mapping[str, int]  # for each spelling, the responses that give its answer in any
    spellings: Sequence[str] = ()  # of the label, among the responses that voted

    @classmethod
    async def among(cls, responses: Sequence[Response]) -> "Vote":
        require_task("math", (each.problem for each in responses), "A vote")
        return await asyncio.to_thread(cls.of_texts, [each.answer_text for each in responses])

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Vote":
        texts = list(filter(final_answer, texts))
        answers = [str(final_answer(text)) for text in texts]
        uses, text_of = Counter(answers), dict(zip(answers, texts, strict=True))
        groups: list[list[str]] = []  # the spellings of each answer, with the commonest first
        failures: Counter[str] = Counter()

        def agree(answer: str, other: str) -> bool:
            if max(failures[answer], failures[other]) >= MOST_FAILURES:
                return False
            verdict = grade_of(grade(text_of[answer], other))
            failures.update([answer, other] * verdict.failed)
            return verdict.correct

        # 12 cm and 12 km each match a bare 12, so it is not enough to match a group's first spelling.
        for answer, _ in uses.most_common():
            if group := next((group for group in groups if all(agree(answer, other) for other in group)), None):
                group.append(answer)
            else:
                groups.append([answer])
        leaders = {answer: group[0] for group in groups for answer in group}
        votes = Counter(leaders[answer] for answer in answers)
        label, most = votes.most_common(1)[0] if votes else (None, 0)
        spellings = next((group for group in groups if group[0] == label), [])
        return cls(label, most / max(1, len(answers)), {each: votes[leaders[each]] for each in uses}, spellings)

    def count(self, response: Response) -> int:
        """Return the number of votes for this response's answer."""
        return self.counts.get(final_answer(response.answer_text) or "", 0)

    async def agreements(self, responses: Sequence[Response]) -> list[bool]:
        """Say for each response whether it gives the label, and record that verdict as its `agreement`."""
        answers = [final_answer(each.answer_text) for each in responses]
        texts = {answer: each.answer_text for answer, each in zip(answers, responses, strict=True)}
        verdicts = await asyncio.to_thread(lambda: {answer: self._judge(text) for answer, text in texts.items()})
        for answer, response in zip(answers, responses, strict=True):
            response.agreement = grade_of(verdicts[answer])
        return [verdicts[answer].correct for answer in answers]

    def _judge(self, text: str) -> Verdict:
        if self.label is None:
            return Verdict(False, "graded" if final_answer(text) else "no_answer")
        if final_answer(text) in self.spellings:
            return Verdict(True)
        verdicts = (grade(text, spelling) for spelling in self.spellings or [self.label])
        return next((verdict for verdict in verdicts if not verdict.correct), Verdict(True))
