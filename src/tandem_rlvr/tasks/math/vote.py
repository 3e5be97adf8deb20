"""A majority vote among answers, which count as one whenever the grader holds them equivalent."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tandem_rlvr.core.responses import Response
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.rewards import grade_of
from tandem_rlvr.tasks.verdict import Verdict

# An answer that the grader cannot evaluate would cost its time limit against every other.
MOST_FAILURES = 2


@dataclass(frozen=True)
class Vote:
    """The commonest answer among some responses to a maths problem. On a tie, that of the earliest response."""

    label: str | None  # in its commonest spelling; None if no response has an answer
    ratio: float  # the label's share of the responses that have an answer
    counts: Mapping[str, int]  # for each spelling, the responses that give its answer in any

    @classmethod
    async def among(cls, responses: Sequence[Response]) -> "Vote":
        return await asyncio.to_thread(cls.of_texts, [each.text for each in responses])

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Vote":
        texts = list(filter(final_answer, texts))
        answers = [str(final_answer(text)) for text in texts]
        uses, text_of = Counter(answers), dict(zip(answers, texts, strict=True))
        leaders: dict[str, str] = {}  # for each spelling, the commonest of its answer
        failures: Counter[str] = Counter()
        for answer, _ in uses.most_common():
            leaders[answer] = answer
            for leader in dict.fromkeys(leaders.values()):
                if leader != answer and max(failures[answer], failures[leader]) < MOST_FAILURES:
                    verdict = grade_of(grade(text_of[answer], leader))
                    failures.update([answer, leader] * verdict.failed)
                    if verdict.correct:
                        leaders[answer] = leader
                        break
        votes = Counter(leaders[answer] for answer in answers)
        label, most = votes.most_common(1)[0] if votes else (None, 0)
        return cls(label, most / max(1, len(answers)), {each: votes[leaders[each]] for each in uses})

    def count(self, response: Response) -> int:
        """How many voted for this response's answer."""
        return self.counts.get(final_answer(response.text) or "", 0)

    async def agreements(self, responses: Sequence[Response]) -> list[bool]:
        """Whether each gives the label. That also becomes its `agreement`."""
        answers = [final_answer(each.text) for each in responses]
        texts = {answer: each.text for answer, each in zip(answers, responses, strict=True)}
        verdicts = await asyncio.to_thread(lambda: {answer: self._judge(text) for answer, text in texts.items()})
        for answer, response in zip(answers, responses, strict=True):
            response.agreement = grade_of(verdicts[answer])
        return [verdicts[answer].correct for answer in answers]

    def _judge(self, text: str) -> Verdict:
        if self.label is None:
            return Verdict(False, "graded" if final_answer(text) else "no_answer")
        return grade(text, self.label)
