"""Watching a step of Tango: the figures of its two models, warnings, and reasons to stop."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from tandem_rlvr import Row
from tandem_rlvr.recipes.ttrl import means

FEWEST_OF_A_CLASS, ONE_SIDED, SELDOM = 4, 0.98, 0.25
SHOWN = {
    "right": "accuracy",
    "alpha": "alpha",
    "verdicts true": "verifier/accuracy",
    "steps match": "verifier/steps_match",
}


def _by_role(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    return [row for row in rows if row.response.role == "solve"], [row for row in rows if row.response.role == "verify"]


def figures(rows: Sequence[Row]) -> dict[str, float]:
    solutions, checks = _by_role(rows)
    found = means(
        accuracy=[row.response.grade.correct for row in solutions if row.response.grade],
        steps=[len(row.notes["step_ends"]) for row in solutions],
        alpha=[row.notes["alpha"] for row in solutions if "alpha" in row.notes],
        step_rewarded_frac=[bool(row.notes["step_verdicts"]) for row in solutions if row.group],
    )
    return found | {f"verifier/{name}": value for name, value in _of_verifier(checks).items()}


def _of_verifier(checks: Sequence[Row]) -> dict[str, float]:
    """Return the verifier's figures. A missing verdict counts as "incorrect", and "correct" is the positive class."""
    pairs = [(row.notes["verdict"] is True, row.notes["outcome"]) for row in checks]
    surplus = [len(row.notes["step_verdicts"]) - row.notes["steps"] for row in checks]
    found = means(
        accuracy=[said == outcome for said, outcome in pairs],
        precision=[outcome for said, outcome in pairs if said],
        recall=[said for said, outcome in pairs if outcome],
        recall_on_wrong=[not said for said, outcome in pairs if not outcome],
        accepted=[said for said, _ in pairs],
        format=[row.parts["verification_format"] for row in checks],
        steps_match=[each == 0 for each in surplus],
        too_few_steps=[each < 0 for each in surplus],
        too_many_steps=[each > 0 for each in surplus],
        truncated=[row.response.finish_reason == "length" for row in checks],
        **{
            f"weight_of_{name}": [
                row.notes["class_weight"] for row in checks if row.group and row.notes["outcome"] == side
            ]
            for name, side in (("right", True), ("wrong", False))
        },
    )
    if positives := sum(map(sum, pairs)):
        found["f1"] = 2 * pairs.count((True, True)) / positives
    if {"recall", "recall_on_wrong"} <= found.keys():
        found["balanced_accuracy"] = (found["recall"] + found["recall_on_wrong"]) / 2
    return found


def warning_about(rows: Sequence[Row]) -> str | None:
    """Return the signs of trouble that a verifier may recover from, above all while it warms up."""
    _, checks = _by_role(rows)
    found, outcomes = _of_verifier(checks), Counter(row.notes["outcome"] for row in checks)
    signs = []
    if min(outcomes[True], outcomes[False]) >= FEWEST_OF_A_CLASS and not 1 - ONE_SIDED < found["accepted"] < ONE_SIDED:
        signs.append(
            f"The verifier has collapsed to one verdict: it accepts {found['accepted']:.0%} of solutions, and "
            f"{outcomes[True] / len(checks):.0%} are right."
        )
    if checks and found["steps_match"] < SELDOM:
        signs.append(
            f"The verifier's step count seldom matches: in {found['steps_match']:.0%} of verifications, and "
            f"{found['truncated']:.0%} reached VERIFIER_MAX_RESPONSE. The others give no step reward."
        )
    return " ".join(signs) or None


def fault_of(rows: Sequence[Row]) -> str | None:
    """Return the reason why this step was not a step of Tango, if there is one."""
    solutions, checks = _by_role(rows)
    if not any(row.notes["step_ends"] for row in solutions):
        cut = fmean(row.response.finish_reason == "length" for row in solutions) if solutions else 0
        return f"No solution has a <step>; {cut:.0%} reached MAX_RESPONSE. Teach the format with `tandem warm-up`."
    if solutions[0].notes["turn"] == "alone":
        return None
    if not checks:
        return "No solution was verified, as the verifier's prompts are over VERIFIER_MAX_PROMPT. Raise that."
    if any("last_verdict" in row.notes for row in solutions):  # This is the outcome-only baseline.
        has_verdict = any(row.notes["verdict"] is not None for row in checks)
        return None if has_verdict else "No verification has a last verdict, so the generator gets plain RL."
    matches = any(len(row.notes["step_verdicts"]) == row.notes["steps"] > 0 for row in checks)
    if not matches and solutions[0].notes["turn"] != "warm-up":
        return (
            "No verification has a verdict for each step, so the generator gets plain RL. Raise recipe.warm_up or "
            "VERIFIER_MAX_RESPONSE, or take a stronger VERIFIER_MODEL."
        )
    return None
