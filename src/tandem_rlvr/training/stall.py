"""Why a run has nothing to learn from. Only a group whose rewards differ gives a gradient."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tandem_rlvr.grading.extract import final_answer
from tandem_rlvr.training.metrics import Graded, is_mixed
from tandem_rlvr.training.settings import Config

FIRST_WARNING_STEPS, WARNING_EVERY_STEPS = 3, 10
TRUNCATED, NO_BOX, WRONG, RIGHT, UNGRADED = "truncated", "no box", "wrong", "right", "failed in the grader"
OWN_REWARD = "scored alike by the reward"


def outcomes(groups: Iterable[Sequence[Graded]]) -> Counter[str]:
    return Counter(_outcome(graded) for group in groups for graded in group)


def _outcome(graded: Graded) -> str:
    accuracy = graded.details.get("acc")
    if graded.reward != (accuracy or 0):
        return OWN_REWARD
    if accuracy:
        return RIGHT
    if graded.grader_failed:
        return UNGRADED
    if final_answer(graded.text) is not None:
        return OWN_REWARD if accuracy is None else WRONG
    return TRUNCATED if graded.rollout.finish_reason == "length" else NO_BOX


def explained(seen: Counter[str], config: Config) -> str:
    """What became of the rollouts, and what to try for the commonest outcome."""
    advice = {
        TRUNCATED: f"Raise MAX_RESPONSE from {config.data.max_response_length}, or show short solutions with EXAMPLES.",
        NO_BOX: f"Show how to box an answer with EXAMPLES={config.tandem.examples + 2}, or take a stronger model.",
        WRONG: "Check the golds against rollouts/. Try easier problems, a stronger model or a larger ROLLOUT_N.",
        RIGHT: "Try harder problems, or a higher ROLLOUT_TEMP.",
        UNGRADED: "Put the golds and rollouts/ through `tandem grade` to see the cause.",
        OWN_REWARD: "Check the reward against rollouts/, and try a higher ROLLOUT_TEMP.",
    }
    shares = ", ".join(f"{count / seen.total():.0%} {outcome}" for outcome, count in seen.most_common())
    return f"Of {seen.total()} rollouts: {shares}. {advice[seen.most_common(1)[0][0]]}"


class Stall:
    """The steps in a row in which no group was mixed."""

    def __init__(self, config: Config) -> None:
        self.config, self.steps = config, 0
        self.seen: Counter[str] = Counter()

    def after_step(self, groups: Sequence[Sequence[Graded]]) -> str | None:
        """A warning, if one is due."""
        if any(map(is_mixed, groups)):
            self.steps, self.seen = 0, Counter()
            return None
        self.steps += 1
        self.seen += outcomes(groups)
        if self.steps % WARNING_EVERY_STEPS != FIRST_WARNING_STEPS:
            return None
        cause = explained(self.seen, self.config)
        return f"  warning: no group has been mixed for {self.steps} steps, so the reward teaches nothing.\n  {cause}"
