"""Tango's advantages of outcomes and of steps under each estimator, and the verifier's class weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tandem_rlvr import Row

ESTIMATORS = GRPO, RLOO, REINFORCE = ("grpo", "rloo", "reinforce_plus_plus")
RLOO_STEP_FACTOR, COUNT_MEMORY = 10, 0.8
Groups = Sequence[Sequence[Row]]


def normalised(values: Sequence[float], estimator: str) -> Any:
    """Normalise one problem's values. REINFORCE++ leaves them as they are, since it whitens over the whole batch."""
    x, n = np.array(values, dtype=float), len(values)
    if n < 2 or estimator == REINFORCE:
        return x
    return (x - x.mean()) * (n / (n - 1) if estimator == RLOO else 1 / (x.std(ddof=1) + 1e-6))


def of_outcomes(groups: Groups, estimator: str) -> list[float]:
    values = np.concatenate([normalised([row.reward for row in group], estimator) for group in groups])
    if estimator == REINFORCE:
        tokens = [np.count_nonzero(row.token_weights) for group in groups for row in group]
        values = _whitened(values, np.repeat(values, tokens))
    return values.tolist()


def of_steps(groups: Groups, estimator: str) -> list[Any]:
    """Return, for each row, the sum of the step rewards that lie at or after each token."""
    rows, to_go = [row for group in groups for row in group], []
    for group in groups:
        verdicts = [row.notes["step_verdicts"] or [] for row in group]
        scores = iter(normalised([(1 if said else -1) / len(own) for own in verdicts for said in own], estimator))
        for row, own in zip(group, verdicts, strict=True):
            to_go.append(np.zeros(len(row.response.token_ids)))
            for end in row.notes["step_ends"] if own else ():
                to_go[-1][: end + 1] += next(scores) * (RLOO_STEP_FACTOR if estimator == RLOO else 1)
    if estimator != REINFORCE:
        return to_go
    scored = {place: row for place, row in enumerate(rows) if row.notes["step_verdicts"]}
    pool = np.concatenate([to_go[place][np.array(row.token_weights) > 0] for place, row in scored.items()])
    whitened = np.split(_whitened(np.concatenate(to_go), pool), np.cumsum(list(map(len, to_go))))
    return [whitened[place] if place in scored else zeros for place, zeros in enumerate(to_go)]


def _whitened(values: Any, pool: Any) -> Any:
    return (values - pool.mean()) / np.sqrt(pool.var(ddof=1) + 1e-8) if len(pool) > 1 else values


def class_weights(rows: Sequence[Row], state: dict[str, Any]) -> list[float]:
    """Return each row's weight. Most solutions are wrong at first, and unweighted the verifier learns to reject all."""
    outcomes = np.array([row.notes["outcome"] for row in rows], dtype=int)
    counts = np.bincount(outcomes, minlength=2)
    running = COUNT_MEMORY * np.array(state.get("class_counts", counts)) + (1 - COUNT_MEMORY) * counts
    state["class_counts"] = running.tolist()  # of wrong solutions, and of right ones
    weights = 1 / (np.sqrt(running[outcomes]) + 1e-6)
    return (weights / weights.mean()).tolist()
