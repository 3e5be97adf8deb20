"""REWARD=wrong, the control of Spurious Rewards (Shao et al., arXiv 2506.10947) that pays for one wrong answer.

A problem's label is the commonest wrong answer in the first group of its rollouts that has one, and is then kept. It
must be an answer that the model gives, or nothing would ever be paid.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from tandem_rlvr.core.responses import Grade, Response
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.math.vote import Vote
from tandem_rlvr.tasks.verdict import grade_of

LABEL = "wrong_label"  # among a grade's parts


class WrongLabels:
    def __init__(self) -> None:
        self.labels: dict[str, str] = {}  # by problem id
        self._votes: dict[int, asyncio.Future[str | None]] = {}  # those under way, by the first seed of their group

    async def rewarding(self, response: Response, true_grade: Grade) -> Grade:
        """Return the grade with a reward of 1 if the response gives the label, and else of 0."""
        label = self.labels.get(response.problem.id) or await self._vote_of_group(response)
        unpaid = replace(true_grade, reward=0.0, parts={**true_grade.parts, LABEL: label})
        if not label or true_grade.correct or true_grade.failed:
            return unpaid
        by_label = grade_of(await asyncio.to_thread(grade, response.answer_text, label))
        if by_label.failed:  # The run counts this among the grader's failures, and stops if there are many.
            return replace(unpaid, status=by_label.status, failed=True)
        return replace(unpaid, reward=by_label.reward)

    def keep(self, responses: Iterable[Response]) -> None:
        """Fix the labels that these responses were graded by. Their order, and not the clock, decides between two."""
        self._votes.clear()
        for response in responses:
            if response.grade and isinstance(label := response.grade.parts.get(LABEL), str):
                self.labels.setdefault(response.problem.id, label)

    async def _vote_of_group(self, response: Response) -> str | None:
        while response.parent:
            response = response.parent
        group = response.written_with or [response]
        if group[0].seed not in self._votes:
            texts, gold = [each.answer_text for each in group], response.problem.answer
            self._votes[group[0].seed] = asyncio.ensure_future(asyncio.to_thread(_commonest_wrong, texts, gold))
        return await self._votes[group[0].seed]


def _commonest_wrong(texts: list[str], gold: str) -> str | None:
    verdicts = [(text, grade(text, gold)) for text in texts]
    return Vote.of_texts([text for text, each in verdicts if each.status == "graded" and not each.correct]).label
