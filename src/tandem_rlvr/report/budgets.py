"""What each arm spent on training, so that a reader is told when a comparison is not at equal cost."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from tandem_rlvr.report.arms import Arm
from tandem_rlvr.runs.folder import OPTIMIZER_STEPS, SAMPLED_TOKENS, RunFolder, updates_key

TOLERANCE = 0.1  # Arms differ if one has spent this much more than another.
STEPS, UPDATES, TOKENS = "training steps", "optimizer steps", "sampled tokens"


def budget_of(run: RunFolder) -> dict[str, float]:
    """Return what the whole run spent. The steps are those of its first trained model, and the tokens are everyone's.

    A figure that the run did not log in every step is left out.
    """
    rows = run.training_metrics()
    if not rows:
        return {}
    found = {STEPS: rows[-1].get(updates_key(run.description()["senior_role"]), rows[-1]["step"])}
    if all(SAMPLED_TOKENS in row for row in rows):
        found[UPDATES] = sum(row.get(OPTIMIZER_STEPS, 0) for row in rows)
        found[TOKENS] = sum(row[SAMPLED_TOKENS] for row in rows)
    return found


def differences(arms: Sequence[Arm]) -> Iterator[str]:
    """Yield a warning for each kind of budget in which the trained arms differ. An arm has the mean of its seeds."""
    budgets = {arm.name: list(map(budget_of, arm.runs)) for arm in arms if arm.runs}
    for kind in (STEPS, UPDATES, TOKENS):
        spent = {
            name: fmean(each[kind] for each in seeds)
            for name, seeds in budgets.items()
            if all(kind in each for each in seeds)
        }
        if spent and max(spent.values()) > (1 + TOLERANCE) * min(spent.values()):
            figures = "; ".join(f"{name} {amount:,.0f}" for name, amount in spent.items())
            yield f"The arms differ in their {kind}, so they are not compared at equal cost: {figures}."
