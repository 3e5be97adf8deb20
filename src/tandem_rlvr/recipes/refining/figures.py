"""Computing the figures of refine.json from each problem's chains. eval/README.md defines the figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tandem_rlvr.core.responses import UNANSWERED
from tandem_rlvr.evaluation.counts import Counts, Entry, Figure, estimates
from tandem_rlvr.recipes.refining.chains import Round, tokens_in

CELLS = ("right_accepted", "wrong_accepted", "wrong_rejected", "right_rejected")
TRANSITIONS = ("wrong_to_right", "wrong_to_wrong", "right_to_right", "right_to_wrong")
FIRST, LAST = ([f"{which}/{cell}" for cell in CELLS] for which in ("first", "last"))
# Each figure is the sum of some counts over the sum of others.
Ratio = tuple[Sequence[str], Sequence[str]]
RATIOS: dict[str, Ratio] = {
    "first_accuracy": (["right/0"], ["samples"]),
    "final_accuracy": (["right/final"], ["samples"]),
    "first_pass@n": (["solved_first"], ["problems"]),
    "final_pass@n": (["solved_finally"], ["problems"]),
    "verifier_accuracy": ([FIRST[0], FIRST[2]], FIRST),
    "verifier_precision": ([FIRST[0]], FIRST[:2]),
    "verifier_recall": ([FIRST[0]], [FIRST[0], FIRST[3]]),
    "verifier_recall_on_wrong": ([FIRST[2]], FIRST[1:3]),
    "last_verdict_accuracy": ([LAST[0], LAST[2]], LAST),
    "repeated": (["wrong_again_alike"], ["wrong_to_wrong", "right_to_wrong"]),
    "leak_rate": (["leaks"], ["feedback_on_wrong"]),
    "rounds": (["attempts"], ["samples"]),
    "generator_tokens": (["generator_tokens"], ["samples"]),
    "verifier_tokens": (["verifier_tokens"], ["samples"]),
    "truncated": (["truncated"], ["attempts"]),
    "no_answer": (["no_answer"], ["attempts"]),
    "no_verdict": (["no_verdict"], ["verifications"]),
    "out_of_room": (["out_of_room"], ["samples"]),
}


def at_round(number: int) -> dict[str, Ratio]:
    return {
        "pass@1": ([f"right/{number}"], ["samples"]),
        "accepted": ([f"accepted/{number}"], ["samples"]),
        "precision": ([f"right_accepted/{number}"], [f"accepted/{number}"]),
        "tokens": ([f"tokens/{number}"], ["samples"]),
    }


def counts_of(gen: Entry, rounds: int) -> Counts:
    """Count what happened in one problem's chains."""
    found = Counts.of(gen, (event for chain in gen["chains"] for event in _events(chain, rounds)))
    solved = {"solved_first": min(1, found.counts["right/0"]), "solved_finally": min(1, found.counts["right/final"])}
    found.counts.update(solved, problems=1)
    return found


def _events(chain: Sequence[Round], rounds: int) -> Iterator[tuple[str, int]]:
    def side(each: Round) -> str:
        return "right" if each["correct"] else "wrong"

    yield from {"samples": 1, "attempts": len(chain), "right/final": chain[-1]["correct"]}.items()
    for number in range(rounds):
        latest = chain[min(number, len(chain) - 1)]  # a chain that has ended keeps its answer and its verdict
        yield f"tokens/{number}", sum(map(tokens_in, chain[: number + 1]))
        yield f"right/{number}", latest["correct"]
        yield f"accepted/{number}", bool(latest["accepted"])
        yield f"right_accepted/{number}", bool(latest["accepted"] and latest["correct"])
    verified = [each for each in chain if each["verification"] is not None]
    for which, each in zip(("first", "last"), verified[:1] + verified[-1:], strict=False):
        yield f"{which}/{side(each)}_{'accepted' if each['accepted'] else 'rejected'}", 1
    yield "verifications", len(verified)
    yield "no_verdict", sum(each["verdict"] is None for each in verified)
    told = [each for each in verified if each["feedback"] and not (each["correct"] or each["accepted"])]
    yield from {"feedback_on_wrong": len(told), "leaks": sum(each.get("leaks", 0) for each in told)}.items()
    for before, after in pairwise(chain):
        yield f"{side(before)}_to_{side(after)}", 1
        yield "wrong_again_alike", after["repeats"] and not after["correct"]
    for each in chain:
        yield "generator_tokens", len(each["token_ids"])
        yield from ((name, each[name]) for name in ("verifier_tokens", "out_of_room"))
        yield "truncated", each["finish_reason"] == "length"
        yield "no_answer", each["status"] in UNANSWERED
        yield from ((f"grader_{kind}s", each["status"] == kind) for kind in ("timeout", "error"))


def summary(problems: Sequence[Counts], rounds: int) -> dict[str, Any]:
    """Return the figures of refine.json, with the mean over benchmarks at the top and each one's under
    `by_benchmark`.
    """
    figures: dict[Any, Figure] = {key: Figure(key, ratio) for key, ratio in RATIOS.items()}
    figures["last_verdict_correlation"] = Figure("correlation", [[cell] for cell in LAST], _correlation)
    figures |= {
        (number, key): Figure(key, ratio) for number in range(rounds) for key, ratio in at_round(number).items()
    }
    metrics, intervals = estimates(problems, figures)
    for table in (metrics, intervals, *metrics["by_benchmark"].values(), *intervals["by_benchmark"].values()):
        table["by_round"] = [{key: table.pop((number, key)) for key in at_round(number)} for number in range(rounds)]
    metrics |= _counted(problems)
    for name, table in metrics["by_benchmark"].items():
        table |= _counted([each for each in problems if each.benchmark == name])
    totals = {
        key: sum(each.counts[key] for each in problems) for key in ("attempts", "grader_timeouts", "grader_errors")
    }
    return {"metrics": metrics, "intervals": intervals} | totals


def _correlation(cells: Any) -> Any:
    """Return Pearson's correlation of two yes-or-no values, from the four cells of their table."""
    a, b, d, c = cells[:, None]  # A figure's function returns an array whose first axis has the one value.
    return (a * d - b * c) / ((a + b) * (c + d) * (a + c) * (b + d)) ** 0.5


def _counted(problems: Sequence[Counts]) -> dict[str, Any]:
    total = sum((each.counts for each in problems), Counter[str]())
    return {
        "confusion": {cell: total[f"first/{cell}"] for cell in CELLS},
        "transitions": {name: total[name] for name in TRANSITIONS},
    }


def warnings(header: Mapping[str, Any]) -> Iterator[str]:
    if (share := header["metrics"]["no_verdict"] or 0) > 0.1:
        yield f"{share:.0%} of verifications state no verdict in the form asked for, so the protocol's default decided."
    if share := header["metrics"]["out_of_room"]:
        yield f"{share:.1%} of chains outgrew a model's context, and ended early. Lower --max-tokens."
    if header["grader_timeouts"] or header["grader_errors"]:
        yield f"{header['grader_timeouts']} grader timeout(s) and {header['grader_errors']} error(s) scored 0."
