"""Computing the figures of a result file from each problem's verdicts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from sys import intern
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.pass_at_k import pass_at_k, powers_of_two
from tandem_rlvr.core.problem import ENVIRONMENT_TASK
from tandem_rlvr.core.responses import UNANSWERED
from tandem_rlvr.runs.results import task_in
from tandem_rlvr.tasks.math.diversity import distinct_answers
from tandem_rlvr.tasks.math.task import key_of

MACRO = "macro"
# Below either, a handoff result says little that the solo result does not.
LEAST_JUNIOR_SHARE, FEWEST_HANDOFFS = 0.05, 0.5


def problem_key(gen: Mapping[str, Any]) -> str:
    """Return a key that all copies of a problem share."""
    hidden = [gen["gold"], gen["problem"]["columns"]] if task_in(gen) == ENVIRONMENT_TASK else []
    return sha256_of([key_of(gen["messages"]), *hidden] if hidden else key_of(gen["messages"]))[:16]


def of_the_models(gen: Mapping[str, Any], name: str) -> list[list[int]]:
    """Return an entry's token ids or masks, for each sample, without the tokens that an environment wrote."""
    if name not in gen or "environment_masks" not in gen:
        return gen.get(name, [])
    samples = zip(gen[name], gen["environment_masks"], strict=True)
    return [[each for each, observed in zip(*sample, strict=True) if not observed] for sample in samples]


@dataclass(frozen=True)
class Tally:
    """The counts over one problem's samples."""

    problem: str
    set: str
    benchmark: str  # a benchmark may pool several sets
    samples: int
    correct: int
    truncated: int
    no_answer: int
    unfinished: int
    grader_timeouts: int
    grader_errors: int
    junior_share: float  # of a chain's tokens, on average
    handoffs: float  # in a chain, on average
    reward: float | None  # on average, under a reward of the user's
    held_out: float | None = None  # the share of programs that pass the held-out tests
    verdicts: tuple[str, ...] = ()  # on programs
    distinct_answers: int | None = None  # if the problem is of maths

    @classmethod
    def of(cls, gen: Mapping[str, Any]) -> "Tally":
        endings, statuses = gen["finish_reasons"], gen["statuses"]
        masks = [bytes(mask) for mask in of_the_models(gen, "senior_masks") or [[]]]
        is_code = task_in(gen) == "code"
        held_out = [parts["held_out"] for parts in gen.get("reward_parts", ()) if is_code and "held_out" in parts]
        return cls(
            problem_key(gen),
            gen["set"],
            gen["benchmark"],
            samples=len(gen["correct"]),
            correct=sum(gen["correct"]),
            truncated=endings.count("length"),
            no_answer=sum(map(statuses.count, UNANSWERED)),
            unfinished=endings.count("rounds"),
            grader_timeouts=statuses.count("timeout"),
            grader_errors=statuses.count("error"),
            junior_share=fmean(mask.count(0) / max(1, len(mask)) for mask in masks),
            handoffs=fmean(mask.count(b"\0\1") + mask.count(b"\1\0") for mask in masks),
            reward=fmean(gen["rewards"]) if gen.get("rewards") else None,
            held_out=fmean(held_out) if held_out else None,
            verdicts=tuple(map(intern, statuses)) if is_code else (),
            distinct_answers=distinct_answers(gen["texts"], gen["correct"]) if task_in(gen) == "math" else None,
        )

    def pass_at(self, k: int) -> float:
        return pass_at_k(self.samples, self.correct, k)


def strata(labels: Iterable[str], values: Iterable[Any]) -> dict[str, list[list[Any]]]:
    """Group the values by label. Each label gets one stratum, and the macro average gets a stratum for every label."""
    grouped = defaultdict(list)
    for label, value in zip(labels, values, strict=True):
        grouped[label].append(value)
    return {label: [rows] for label, rows in grouped.items()} | {MACRO: list(grouped.values())}


def _table(tallies: Sequence[Tally], values: Sequence[Any], cell: Callable[[list[list[Any]]], Any]) -> dict[str, Any]:
    """Return a table in the layout of `metrics`: a cell for each set, for the macro average, and for each benchmark."""
    by_benchmark = {name: cell(rows) for name, rows in strata((t.benchmark for t in tallies), values).items()}
    sets = strata((tally.set for tally in tallies), values)
    by_set = {name: by_benchmark.get(name) or cell(rows) for name, rows in sets.items() if name != MACRO}
    return by_set | {MACRO: by_benchmark.pop(MACRO), "by_benchmark": by_benchmark}


def _macro(groups: list[list[Tally]], value: Callable[[Tally], float]) -> float:
    return fmean(fmean(map(value, group)) for group in groups)


def summary(tallies: Sequence[Tally]) -> dict[str, Any]:
    ks = powers_of_two(tallies[0].samples)

    def metrics(groups: list[list[Tally]]) -> dict[str, float]:
        return {f"pass@{k}": fmean(fmean(tally.pass_at(k) for tally in group) for group in groups) for k in ks}

    def intervals(groups: list[list[Tally]]) -> dict[str, Any]:
        return {
            f"pass@{k}": statistics.estimate([[(t.problem, t.pass_at(k)) for t in group] for group in groups])[1]
            for k in ks
        }

    def rates(groups: list[list[Tally]]) -> dict[str, float]:
        return {
            "truncated": _macro(groups, lambda tally: tally.truncated / tally.samples),
            "no_answer": _macro(groups, lambda tally: tally.no_answer / tally.samples),
        }

    def diversity(groups: list[list[Tally]]) -> float | None:
        of_maths = [group for group in groups if all(tally.distinct_answers is not None for tally in group)]
        return _macro(of_maths, lambda tally: tally.distinct_answers or 0) if of_maths else None

    return {
        "metrics": _table(tallies, tallies, metrics),
        "intervals": _table(tallies, tallies, intervals),
        "rates": _table(tallies, tallies, rates),
        "distinct_answers": _table(tallies, tallies, diversity),
        "grader_timeouts": sum(tally.grader_timeouts for tally in tallies),
        "grader_errors": sum(tally.grader_errors for tally in tallies),
        "mean_reward": None
        if tallies[0].reward is None
        else _table(tallies, tallies, lambda groups: _macro(groups, lambda tally: tally.reward or 0)),
    } | ({"programs": found} if (found := programs(tallies)) else {})


def programs(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Return, for each benchmark of code, its verdicts and the pass rate on held-out tests of the problems that have
    some.
    """
    found = {}
    for name in dict.fromkeys(tally.benchmark for tally in tallies if tally.verdicts):
        own = [tally for tally in tallies if tally.benchmark == name]
        rates = [tally.held_out for tally in own if tally.held_out is not None]
        verdicts = Counter(verdict for tally in own for verdict in tally.verdicts)
        found[name] = {"verdicts": dict(verdicts.most_common()), "held_out_pass_rate": fmean(rates) if rates else None}
    return found


def about_programs(figures: Mapping[str, Any]) -> str:
    rate, total = figures["held_out_pass_rate"], sum(figures["verdicts"].values())
    shares = ", ".join(f"{count / total:.1%} {verdict}" for verdict, count in figures["verdicts"].items())
    return f"{shares}; {'no test is held out' if rate is None else f'{rate:.1%} pass the held-out tests'}"


def authorship(tallies: Sequence[Tally]) -> dict[str, Any]:
    def parts(groups: list[list[Tally]]) -> dict[str, float]:
        return {
            "junior_share": _macro(groups, lambda tally: tally.junior_share),
            "handoffs_per_chain": _macro(groups, lambda tally: tally.handoffs),
        }

    return _table(tallies, tallies, parts)


def nearly_solo(table: Mapping[str, Any]) -> list[str]:
    """Return a warning for each benchmark on which the junior hardly took part."""
    return [
        f"on {name} the junior wrote {parts['junior_share']:.1%} of a chain, in {parts['handoffs_per_chain']:.2f} "
        "handoffs, so this is nearly a solo result. Try a finer HANDOFF_SCHEDULE or --schedule, such as word."
        for name, parts in table["by_benchmark"].items()
        if parts["junior_share"] < LEAST_JUNIOR_SHARE or parts["handoffs_per_chain"] < FEWEST_HANDOFFS
    ]


def share_of_solo(handoff: Sequence[Tally], solo: Sequence[Tally]) -> dict[str, Any]:
    """Return handoff's pass@k divided by solo's on the same problems. The value is None where solo scores 0."""

    def shares(groups: list[list[tuple[Tally, Tally]]]) -> dict[str, Any]:
        found = {}
        for k in powers_of_two(min(handoff[0].samples, solo[0].samples)):
            rows = [[(team.problem, (team.pass_at(k), alone.pass_at(k))) for team, alone in group] for group in groups]
            value, interval = statistics.estimate(rows, statistics.ratio)
            found[f"pass@{k}"] = {"value": value if value < float("inf") else None, "interval": interval}
        return found

    return _table(handoff, list(zip(handoff, solo, strict=True)), shares)
