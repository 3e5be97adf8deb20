"""From a problem's verified solutions to the figures of verify.json and first_error.json."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tandem_rlvr.core import statistics
from tandem_rlvr.evaluation.grader_failures import failures_in
from tandem_rlvr.evaluation.refine.figures import ChainTally
from tandem_rlvr.evaluation.scores import MACRO, problem_key, strata
from tandem_rlvr.tasks.reading.labelled_steps import FLAWLESS

RIGHT, WRONG = ["right_accepted", "right_rejected"], ["wrong_rejected", "wrong_accepted"]
ALL = [*RIGHT, *WRONG]


def _ratio(means: Any) -> Any:
    return means[0::2] / means[1::2]


def _mean_of_two(means: Any) -> Any:
    return (_ratio(means)[0::2] + _ratio(means)[1::2]) / 2


def _harmonic_mean_of_two(means: Any) -> Any:
    one, other = _ratio(means)[0::2], _ratio(means)[1::2]
    return 2 * one * other / (one + other + 1e-300)


class Figure(NamedTuple):
    title: str
    counts: Sequence[Sequence[str]]  # each is summed, and they come in pairs of a part and its whole
    within: statistics.Statistic = _ratio


OF_FORM = {
    "format": Figure("format score", (["format"], ALL)),
    "steps_match": Figure("step count matches", (["steps_match"], ALL)),
    "too_few_steps": Figure("too few steps", (["too_few_steps"], ALL)),
    "too_many_steps": Figure("too many steps", (["too_many_steps"], ALL)),
    "no_verdict": Figure("no verdict", (["no_verdict"], ALL)),
    "out_of_room": Figure("out of room", (["out_of_room"], ALL)),
}
ON_FLAWED, ON_FLAWLESS = (["flawed_hit"], ["flawed"]), (["flawless_hit"], ["flawless"])
FIGURES = {
    "verify": {
        "accuracy": Figure("verdict right", ([RIGHT[0], WRONG[0]], ALL)),
        "balanced_accuracy": Figure("balanced accuracy", (RIGHT[:1], RIGHT, WRONG[:1], WRONG), _mean_of_two),
        "precision": Figure("precision", (RIGHT[:1], [RIGHT[0], WRONG[1]])),
        "recall": Figure("recall", (RIGHT[:1], RIGHT)),
        "f1": Figure("verdict F1", (2 * RIGHT[:1], [RIGHT[0], *RIGHT, WRONG[1]])),
    },
    "first_error": {
        "f1": Figure("first-error F1", (*ON_FLAWED, *ON_FLAWLESS), _harmonic_mean_of_two),
        "flawed_accuracy": Figure("first error found", ON_FLAWED),
        "flawless_accuracy": Figure("flawless passed", ON_FLAWLESS),
        "step_accuracy": Figure(
            "step accuracy", (["false_failed"], ["flawed"], ["true_passed"], ["true_steps"]), _mean_of_two
        ),
    },
}


def tally(gen: Mapping[str, Any]) -> ChainTally:
    counts = Counter[str]()
    for name, amount in (event for solution in gen["solutions"] for event in _events(solution)):
        counts[name] += amount
    return ChainTally(problem_key(gen), gen["benchmark"], counts)


def _events(solution: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """A missing verdict on a solution counts as "incorrect". One on a step counts as a miss, whatever the label."""
    said, surplus = solution["step_verdicts"], len(solution["step_verdicts"]) - len(solution["step_spans"])
    yield f"{'right' if solution['correct'] else 'wrong'}_{'accepted' if solution['verdict'] else 'rejected'}", 1
    yield from {"steps_match": surplus == 0, "too_few_steps": surplus < 0, "too_many_steps": surplus > 0}.items()
    yield from {"no_verdict": solution["verdict"] is None, "out_of_room": solution["verification"] is None}.items()
    yield "format", solution["format"]
    if (label := solution.get("first_error")) is not None:
        kind, known_true = ("flawless", len(solution["step_spans"])) if label == FLAWLESS else ("flawed", label)
        yield from {kind: 1, f"{kind}_hit": predicted_error(said) == label}.items()
        yield from {"true_steps": known_true, "true_passed": sum(said[:known_true])}.items()
        yield "false_failed", label != FLAWLESS and said[label : label + 1] == [False]


def predicted_error(step_verdicts: Sequence[bool]) -> int | None:
    return next((step for step, said in enumerate(step_verdicts) if not said), FLAWLESS if step_verdicts else None)


def summary(tallies: Sequence[ChainTally], phase: str) -> dict[str, Any]:
    """The mean over benchmarks is at the top of `metrics`, and each benchmark's own under `by_benchmark`."""

    def estimate(groups: list[list[ChainTally]], figure: Figure) -> Any:
        rows = [[(each.problem, each.sums(figure.counts)) for each in group] for group in groups]
        value, interval = statistics.estimate(rows, lambda figures: figures[0], figure.within)
        return (value, interval) if math.isfinite(value) else (None, None)

    estimates = {
        name: {key: estimate(groups, figure) for key, figure in (FIGURES[phase] | OF_FORM).items()}
        for name, groups in strata((each.benchmark for each in tallies), tallies).items()
    }
    tables = {}
    for part, table in enumerate(("metrics", "intervals")):
        own = {name: {key: pair[part] for key, pair in found.items()} for name, found in estimates.items()}
        tables[table] = own.pop(MACRO) | {"by_benchmark": own}
    return tables


def warnings(header: Mapping[str, Any]) -> Iterator[str]:
    if (share := header["metrics"]["no_verdict"]) > 0.1:
        yield f"{share:.0%} of verifications state no verdict in the form asked for, which counts as a rejection."
    if (share := 1 - header["metrics"]["steps_match"]) > 0.1:
        yield f"{share:.0%} of verifications do not have one verdict for each step."
    if share := header["metrics"]["out_of_room"]:
        yield f"{share:.1%} of solutions fill the verifier's context, and were not verified."
    if ungraded := failures_in(header):
        yield f"The grader timed out or failed on {ungraded} solution(s), which the verifier is scored on as if wrong."
