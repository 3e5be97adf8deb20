"""Signs that a run has gone wrong, though each of its steps still ends."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.responses import Response
from tandem_rlvr.runs.folder import validation_score

GRADER_WINDOW, FEWEST_GRADER_FAILURES = 512, 8  # answers
ENVIRONMENT_WINDOW, FEWEST_ENVIRONMENT_FAULTS = 256, 4  # groups
REWARD_WINDOW = 5  # steps
CLEAR_SCORE = 0.2  # below this, a fall to a quarter may be chance


def require_finite_loss(metrics: Mapping[str, Any]) -> None:
    for name, value in metrics.items():
        if name.startswith("actor/") and name.endswith("loss") and not math.isfinite(value):
            raise not_finite(f"The loss ({name})")


def not_finite(what: str) -> TandemError:
    return TandemError(f"{what} is not finite, so this step was not saved. Lower LR, or check the reward's scale.")


class GraderWatch:
    """Stops a run whose grader fails too often.

    Such an answer scores 0, so many of them would train the model on noise.
    """

    def __init__(self, most: float) -> None:
        self._most = most
        self._latest: deque[str | None] = deque()  # for each answer, its problem's id if the grader failed

    def require_working(self, responses: Iterable[Response]) -> None:
        new = [each.problem.id if each.judged.failed else None for each in responses if each.judged]
        self._latest = deque([*self._latest, *new], maxlen=max(GRADER_WINDOW, len(new)))
        failed = [problem for problem in self._latest if problem]
        if len(failed) >= FEWEST_GRADER_FAILURES and len(failed) > self._most * len(self._latest):
            raise TandemError(
                f"The grader timed out or failed on {len(failed)} of the last {len(self._latest)} answers, as on "
                f"{', '.join(list(dict.fromkeys(failed))[:3])}. Check those golds with `tandem data convert`, or "
                f"raise tandem.max_grader_failure_share from {self._most:g}."
            )


class EnvironmentWatch:
    """Warns of each group that was left out because its environment failed, and stops a run in which that is common.

    If faults follow what the model writes, leaving many groups out would bias what it learns from.
    """

    def __init__(self, most: float, say: Callable[[str], None]) -> None:
        self._most, self._say = most, say
        self._latest: deque[bool] = deque(maxlen=ENVIRONMENT_WINDOW)

    def add(self, faults: Sequence[str | None]) -> None:
        """Count some groups. Each is given as its environment's fault, or as None if it had none."""
        self._latest.extend(map(bool, faults))
        if not (new := list(filter(None, faults))):
            return
        failed = sum(self._latest)
        is_common = failed >= FEWEST_ENVIRONMENT_FAULTS and failed > self._most * len(self._latest)
        if is_common:
            raise TandemError(
                f"{new[0]}\nThe environment has failed in {failed} of the last {len(self._latest)} groups, which is "
                f"more than tandem.max_grader_failure_share={self._most:g} allows. None of them was trained on."
            )
        self._say(printable(f"  warning: left out {len(new)} group(s) whose environment failed. {new[0]}"))


def signs_of_collapse(rows: Sequence[Mapping[str, Any]], further_trained: Sequence[str] = ()) -> dict[str, str]:
    """Return a sentence for each metric whose latest values show a broken model."""
    signs = _signs(rows, "model")
    for role in further_trained:
        prefix = f"{role}/"
        own = [
            {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)} for row in rows
        ]
        signs |= {prefix + name: sign for name, sign in _signs(own, role).items()}
    return signs


def _signs(rows: Sequence[Mapping[str, Any]], who: str) -> dict[str, str]:
    entropies, rewards = (
        [row[key] for row in rows if row.get(key) is not None] for key in ("actor/entropy", "critic/score/mean")
    )
    validations = [score[1] for row in rows if (score := validation_score(dict(row)))]
    signs = {}
    if entropies and not entropies[0] / 50 <= entropies[-1] <= max(3 * entropies[0], entropies[0] + 1):
        signs["entropy"] = f"entropy has gone from {entropies[0]:.3g} to {entropies[-1]:.3g}"
    means = [fmean(rewards[end - REWARD_WINDOW : end]) for end in range(REWARD_WINDOW, len(rewards) + 1)]
    for name, values in (("the reward", means), ("the validation score", validations)):
        if values and max(values) >= CLEAR_SCORE and values[-1] < max(values) / 4:
            signs[name] = f"{name} has fallen from {max(values):.2f} to {values[-1]:.2f}"
    return {name: f"The {who} may have collapsed: {sign}. Try a lower LR." for name, sign in signs.items()}
