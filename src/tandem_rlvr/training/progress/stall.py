"""Explaining why a run has nothing to learn from. Only a group whose rewards differ gives a gradient."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tandem_rlvr.core.responses import UNANSWERED
from tandem_rlvr.core.rows import Group, Row, is_mixed
from tandem_rlvr.core.settings import Settings

FIRST_WARNING_STEPS, WARNING_EVERY_STEPS = 3, 10
TRUNCATED, NO_BOX, WRONG, RIGHT, UNGRADED = "truncated", "no box", "wrong", "right", "failed in the grader"
OWN_REWARD, NO_ANSWER = "scored alike by the reward", "no answer in the form asked for"


def outcomes(groups: Iterable[Group]) -> Counter[str]:
    return Counter(_outcome(row) for group in groups for row in group)


def _outcome(row: Row) -> str:
    grade = row.response.grade
    if not grade or row.reward != (grade.reward if grade.shaped else grade.correct):
        return OWN_REWARD
    if grade.correct:
        return RIGHT
    if grade.failed:
        return UNGRADED
    if grade.status not in UNANSWERED:
        return WRONG
    if row.response.finish_reason == "length":
        return TRUNCATED
    return NO_BOX if row.response.problem.task == "math" else NO_ANSWER


def explained(seen: Counter[str], settings: Settings) -> str:
    """Describe what became of the rollouts, and what to try for the commonest outcome."""
    advice = {
        TRUNCATED: f"Raise MAX_RESPONSE from {settings.data.max_response_length}, or show short ones with EXAMPLES.",
        NO_BOX: f"Show how to box an answer with EXAMPLES={settings.tandem.examples + 2}, or take a stronger model.",
        NO_ANSWER: "See in rollouts/ what the model writes instead, and take one that follows the form asked for.",
        WRONG: "Check the golds against rollouts/. Try easier problems, a stronger model or a larger ROLLOUT_N.",
        RIGHT: "Try harder problems, or a higher ROLLOUT_TEMP.",
        UNGRADED: "Put the golds and rollouts/ through `tandem grade` to see the cause.",
        OWN_REWARD: "Check the reward against rollouts/, and try a higher ROLLOUT_TEMP.",
    }
    shares = ", ".join(f"{count / seen.total():.0%} {outcome}" for outcome, count in seen.most_common())
    return f"Of {seen.total()} rollouts: {shares}. {advice[seen.most_common(1)[0][0]]}"


class Stall:
    """Counts the steps in a row in which no group had different rewards."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.steps = settings, 0
        self.seen: Counter[str] = Counter()

    def after_step(self, groups: Sequence[Group]) -> str | None:
        """Count a step's groups, and return a warning if one is due."""
        if any(map(is_mixed, groups)):
            self.steps, self.seen = 0, Counter()
            return None
        self.steps += 1
        self.seen += outcomes(groups)
        if self.steps % WARNING_EVERY_STEPS != FIRST_WARNING_STEPS:
            return None
        cause = explained(self.seen, self.settings)
        return f"  warning: no group has been mixed for {self.steps} steps, so the reward teaches nothing.\n  {cause}"
