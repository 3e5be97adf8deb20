"""Computing the figures of verify.json and first_error.json from each problem's verified solutions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tandem_rlvr.evaluation.counts import Counts, Entry, Figure, estimates, ratios
from tandem_rlvr.evaluation.grader_failures import failures_in

from .labelled_steps import FLAWLESS

RIGHT, WRONG = ["right_accepted", "right_rejected"], ["wrong_rejected", "wrong_accepted"]
ALL = [*RIGHT, *WRONG]


def _mean_of_two(means: Any) -> Any:
    return (ratios(means)[0::2] + ratios(means)[1::2]) / 2


def _harmonic_mean_of_two(means: Any) -> Any:
    one, other = ratios(means)[0::2], ratios(means)[1::2]
    return 2 * one * other / (one + other + 1e-300)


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
        "balanced_accuracy": Figure(
            "balanced accuracy", (RIGHT[:1], RIGHT, WRONG[:1], WRONG), _mean_of_two, is_headline=True
        ),
        "precision": Figure("precision", (RIGHT[:1], [RIGHT[0], WRONG[1]])),
        "recall": Figure("recall", (RIGHT[:1], RIGHT)),
        "f1": Figure("verdict F1", (2 * RIGHT[:1], [RIGHT[0], *RIGHT, WRONG[1]])),
    },
    "first_error": {
        "f1": Figure("first-error F1", (*ON_FLAWED, *ON_FLAWLESS), _harmonic_mean_of_two, is_headline=True),
        "flawed_accuracy": Figure("first error found", ON_FLAWED),
        "flawless_accuracy": Figure("flawless passed", ON_FLAWLESS),
        "step_accuracy": Figure(
            "step accuracy", (["false_failed"], ["flawed"], ["true_passed"], ["true_steps"]), _mean_of_two
        ),
    },
}


def counts_of(gen: Entry) -> Counts:
    return Counts.of(gen, (event for solution in gen["solutions"] for event in _events(solution)))


def _events(solution: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the counts of one solution.

    A missing verdict on it means "incorrect", and one on a step is always a miss.
    """
    said, surplus = solution["step_verdicts"], len(solution["step_verdicts"]) - len(solution["step_spans"])
    yield f"{'right' if solution['correct'] else 'wrong'}_{'accepted' if solution['verdict'] else 'rejected'}", 1
    yield from {"steps_match": surplus == 0, "too_few_steps": surplus < 0, "too_many_steps": surplus > 0}.items()
    yield from {"no_verdict": solution["verdict"] is None, "out_of_room": solution["verification"] is None}.items()
    yield from {"format": solution["format"], "samples": 1}.items()
    if (label := solution.get("first_error")) is not None:
        kind, known_true = ("flawless", len(solution["step_spans"])) if label == FLAWLESS else ("flawed", label)
        yield from {kind: 1, f"{kind}_hit": predicted_error(said) == label}.items()
        yield from {"true_steps": known_true, "true_passed": sum(said[:known_true])}.items()
        yield "false_failed", label != FLAWLESS and said[label : label + 1] == [False]


def predicted_error(step_verdicts: Sequence[bool]) -> int | None:
    return next((step for step, said in enumerate(step_verdicts) if not said), FLAWLESS if step_verdicts else None)


def summary(problems: Sequence[Counts], phase: str) -> dict[str, Any]:
    metrics, intervals = estimates(problems, FIGURES[phase] | OF_FORM)
    return {"metrics": metrics, "intervals": intervals}


def warnings(header: Mapping[str, Any]) -> Iterator[str]:
    if (share := header["metrics"]["no_verdict"]) > 0.1:
        yield f"{share:.0%} of verifications state no verdict in the form asked for, which counts as a rejection."
    if (share := 1 - header["metrics"]["steps_match"]) > 0.1:
        yield f"{share:.0%} of verifications do not have one verdict for each step."
    if share := header["metrics"]["out_of_room"]:
        yield f"{share:.1%} of solutions fill the verifier's context, and were not verified."
    if ungraded := failures_in(header):
        yield f"The grader timed out or failed on {ungraded} solution(s), which the verifier is scored on as if wrong."
