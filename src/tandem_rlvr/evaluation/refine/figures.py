"""From a problem's chains to the figures of refine.json. eval/README.md defines each."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.responses import UNANSWERED
from tandem_rlvr.evaluation.refine.chains import Round, tokens_in
from tandem_rlvr.evaluation.scores import MACRO, problem_key, strata

CELLS = ("right_accepted", "wrong_accepted", "wrong_rejected", "right_rejected")
TRANSITIONS = ("wrong_to_right", "wrong_to_wrong", "right_to_right", "right_to_wrong")
FIRST, LAST = ([f"{which}/{cell}" for cell in CELLS] for which in ("first", "last"))
# Each figure is the sum of some counts over the sum of others.
Ratio = tuple[Sequence[str], Sequence[str]]
RATIOS: dict[str, Ratio] = {
    "first_accuracy": (["right/0"], ["chains"]),
    "final_accuracy": (["right/final"], ["chains"]),
    "first_pass@n": (["solved_first"], ["problems"]),
    "final_pass@n": (["solved_finally"], ["problems"]),
    "verifier_accuracy": ([FIRST[0], FIRST[2]], FIRST),
    "verifier_precision": ([FIRST[0]], FIRST[:2]),
    "verifier_recall": ([FIRST[0]], [FIRST[0], FIRST[3]]),
    "verifier_recall_on_wrong": ([FIRST[2]], FIRST[1:3]),
    "last_verdict_accuracy": ([LAST[0], LAST[2]], LAST),
    "repeated": (["wrong_again_alike"], ["wrong_to_wrong", "right_to_wrong"]),
    "leak_rate": (["leaks"], ["feedback_on_wrong"]),
    "rounds": (["attempts"], ["chains"]),
    "generator_tokens": (["generator_tokens"], ["chains"]),
    "verifier_tokens": (["verifier_tokens"], ["chains"]),
    "truncated": (["truncated"], ["attempts"]),
    "no_answer": (["no_answer"], ["attempts"]),
    "no_verdict": (["no_verdict"], ["verifications"]),
    "out_of_room": (["out_of_room"], ["chains"]),
}


def at_round(number: int) -> dict[str, Ratio]:
    return {
        "pass@1": ([f"right/{number}"], ["chains"]),
        "accepted": ([f"accepted/{number}"], ["chains"]),
        "precision": ([f"right_accepted/{number}"], [f"accepted/{number}"]),
        "tokens": ([f"tokens/{number}"], ["chains"]),
    }


@dataclass(frozen=True)
class ChainTally:
    """One problem's chains, counted."""

    problem: str
    benchmark: str
    counts: Counter[str]

    @classmethod
    def of(cls, gen: Mapping[str, Any], rounds: int) -> "ChainTally":
        counts = Counter(problems=1)
        for chain in gen["chains"]:
            for name, amount in _events(chain, rounds):
                counts[name] += amount
        counts["solved_first"], counts["solved_finally"] = min(1, counts["right/0"]), min(1, counts["right/final"])
        return cls(problem_key(gen), gen["benchmark"], counts)

    def sums(self, ratio: Sequence[Sequence[str]]) -> tuple[float, ...]:
        return tuple(sum(self.counts[name] for name in names) for names in ratio)


def _events(chain: Sequence[Round], rounds: int) -> Iterator[tuple[str, int]]:
    def side(each: Round) -> str:
        return "right" if each["correct"] else "wrong"

    yield from {"chains": 1, "attempts": len(chain), "right/final": chain[-1]["correct"]}.items()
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


def summary(tallies: Sequence[ChainTally], rounds: int) -> dict[str, Any]:
    """The mean over benchmarks is at the top of `metrics`, and each benchmark's own under `by_benchmark`."""
    groups = strata((tally.benchmark for tally in tallies), tallies)
    estimates = {name: _estimates(some, rounds) for name, some in groups.items()}

    def table(part: int, also: Callable[[list[list[ChainTally]]], dict[str, Any]]) -> dict[str, Any]:
        own = {
            name: {"by_round": [{key: pair[part] for key, pair in each.items()} for each in by_round]}
            | {key: pair[part] for key, pair in overall.items()}
            | also(groups[name])
            for name, (overall, by_round) in estimates.items()
        }
        return own.pop(MACRO) | {"by_benchmark": own}

    totals = {
        key: sum(each.counts[key] for each in tallies) for key in ("attempts", "grader_timeouts", "grader_errors")
    }
    return {"metrics": table(0, _counted), "intervals": table(1, lambda some: {})} | totals


def _estimates(groups: list[list[ChainTally]], rounds: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    def estimate(counts: Sequence[Sequence[str]], within: statistics.Statistic = statistics.ratio) -> Any:
        rows = [[(tally.problem, tally.sums(counts)) for tally in group] for group in groups]
        value, interval = statistics.estimate(rows, within=within)
        return (value, interval) if math.isfinite(value) else (None, None)

    overall = {name: estimate(ratio) for name, ratio in RATIOS.items()}
    overall["last_verdict_correlation"] = estimate([[cell] for cell in LAST], _correlation)
    return overall, [{name: estimate(ratio) for name, ratio in at_round(number).items()} for number in range(rounds)]


def _correlation(cells: Any) -> Any:
    """Pearson's, of two yes-or-no values."""
    a, b, d, c = cells
    return (a * d - b * c) / ((a + b) * (c + d) * (a + c) * (b + d)) ** 0.5


def _counted(groups: list[list[ChainTally]]) -> dict[str, Any]:
    total = sum((tally.counts for group in groups for tally in group), Counter[str]())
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
