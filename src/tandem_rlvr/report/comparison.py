"""Each arm's figures, and its paired difference from the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.pass_at_k import powers_of_two
from tandem_rlvr.core.statistics import Estimate, Statistic
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.printing import with_interval
from tandem_rlvr.evaluation.sampled import PAIRING, unpaired
from tandem_rlvr.evaluation.scores import MACRO, authorship, nearly_solo, strata
from tandem_rlvr.report.arms import PHASES, Arm

ALSO_SHARED = {"solo": (), "handoff": ("junior", "schedule", "max_rounds"), "legibility": ("junior",)}
SIGNIFICANCE = 0.05
Strata = list[list[statistics.Row]]
PerProblem = dict[int, tuple[str, tuple[float, ...]]]  # a problem's benchmark and values


@dataclass(frozen=True)
class Measure:
    name: str
    values: dict[str, PerProblem]  # by arm
    phase: str | None = None  # whose truncation and no-answer rates go beside it
    headline: bool = False
    ratio_within: bool = False  # the two values are a sum and a count
    ratio_overall: bool = False  # the figure is one macro average over another
    in_nats: bool = False

    def estimate(self, rows: Strata, paired: bool) -> Estimate:
        return statistics.estimate(rows, *self._functions(paired))

    def _functions(self, paired: bool) -> tuple[Statistic, Statistic]:
        """A paired row is the arm's values followed by the baseline's."""
        within: Statistic = (lambda means: means[0::2] / means[1::2]) if self.ratio_within else (lambda means: means)

        def statistic(means: Any) -> Any:
            figures = means[0::2] / means[1::2] if self.ratio_overall else means
            return statistics.difference(figures) if paired else figures[0]

        return statistic, within

    def show(self, estimate: Estimate, signed: bool = False) -> str:
        form = ("+" if signed else "") + (".3f" if self.in_nats else ".1f")
        defined = abs(estimate[0]) < float("inf")
        return with_interval(estimate[0] if defined else None, estimate[1], 1 if self.in_nats else 100, form)

    def verdict(self, difference: Estimate, rows: Strata) -> str:
        if difference[1] is None:
            return "cannot tell"
        low, high = difference[1]
        if low <= 0 <= high:
            return "within noise"
        # A bootstrap knows only the differences that it saw, so a few that happen to agree give a narrow interval.
        if statistics.chance_of_difference(rows, *self._functions(paired=True)) > SIGNIFICANCE:
            return "cannot tell"
        return "better" if (low > 0) != self.in_nats else "worse"


@dataclass(frozen=True)
class Cell:
    value: str
    rates: str = ""
    difference: str = ""
    verdict: str = ""


@dataclass(frozen=True)
class Row:
    measure: Measure
    benchmark: str
    cells: list[Cell | None]  # an arm may lack a phase


def require_pairable(arms: Sequence[Arm]) -> None:
    for phase in PHASES:
        for first, arm in pairwise(arm for arm in arms if phase in arm.headers):
            keys = (*PAIRING, *ALSO_SHARED[phase])
            pair = ({key: each.headers[phase]["settings"].get(key) for key in keys} for each in (first, arm))
            if changed := results.differences(*pair):
                remedy = "Evaluate both on the same problems with the same sampling."
                if [change.split()[0] for change in changed] == ["grader"]:
                    remedy = "Bring both up to date with: tandem eval regrade"
                raise TandemError(
                    f"The {phase} results of {first.name} and {arm.name} cannot be paired. They differ in: "
                    f"{'; '.join(changed)}. {remedy}"
                )


def measures(arms: Sequence[Arm]) -> list[Measure]:
    found = []
    samples = min((tallies[0].samples for arm in arms for tallies in arm.tallies.values()), default=0)
    ks = powers_of_two(samples)
    headline_ks = {1, min(4, max(ks, default=1))}
    for phase in ("solo", "handoff"):
        for k in ks:
            values = {
                arm.name: {idx: (t.benchmark, (t.pass_at(k),)) for idx, t in enumerate(arm.tallies[phase])}
                for arm in arms
                if phase in arm.tallies
            }
            found.append(Measure(f"{phase} pass@{k} (%)", values, phase, headline=k in headline_ks))  # type: ignore[arg-type]
    both = [a for a in arms if len(a.tallies) == 2 and not unpaired(*(a.headers[p]["settings"] for p in a.tallies))]
    for k in ks:
        shares: dict[str, PerProblem] = {
            arm.name: {
                idx: (team.benchmark, (team.pass_at(k), alone.pass_at(k)))
                for idx, (team, alone) in enumerate(zip(arm.tallies["handoff"], arm.tallies["solo"], strict=True))
            }
            for arm in both
        }
        found.append(
            Measure(f"handoff pass@{k} as % of solo", shares, headline=k == max(headline_ks), ratio_overall=True)
        )
    surprise: dict[str, PerProblem] = {
        arm.name: {idx: (benchmark, (total, count)) for idx, (benchmark, total, count) in arm.cross_entropy.items()}
        for arm in arms
        if arm.cross_entropy
    }
    found.append(Measure("junior's cross-entropy (nats; lower is better)", surprise, None, True, True, in_nats=True))
    return [measure for measure in found if measure.values]


def rows_of(measure: Measure, arms: Sequence[Arm], baseline: Arm) -> list[Row]:
    columns = [_cells(measure, arm, baseline) for arm in arms]
    names = dict.fromkeys(name for column in columns for name in column if name != MACRO)
    return [Row(measure, name, [column.get(name) for column in columns]) for name in (*names, MACRO)]


def _cells(measure: Measure, arm: Arm, baseline: Arm) -> dict[str, Cell]:
    own = measure.values.get(arm.name, {})
    theirs = measure.values.get(baseline.name, {}) if arm is not baseline else {}
    alone = [(benchmark, (arm.problem_key(idx), values)) for idx, (benchmark, values) in own.items()]
    pairs = [
        (name, (arm.problem_key(idx), values + theirs[idx][1])) for idx, (name, values) in own.items() if idx in theirs
    ]
    paired = strata(*zip(*pairs, strict=True)) if pairs else {}
    cells = {}
    for name, rows in strata(*zip(*alone, strict=True)).items() if own else ():
        difference = measure.estimate(paired[name], paired=True) if name in paired else None
        cells[name] = Cell(
            value=measure.show(measure.estimate(rows, paired=False)),
            rates=_rates(arm, measure.phase, name) if measure.phase else "",
            difference=measure.show(difference, signed=True) if difference else "",
            verdict=measure.verdict(difference, paired[name]) if difference else "",
        )
    return cells


def _rates(arm: Arm, phase: str, benchmark: str) -> str:
    tables = arm.headers[phase]["rates"], authorship(arm.tallies[phase])
    rates, parts = (table[MACRO] if benchmark == MACRO else table["by_benchmark"][benchmark] for table in tables)
    team = f"; junior {parts['junior_share']:.0%}, {parts['handoffs_per_chain']:.1f} handoffs a chain"
    return f"{rates['truncated']:.1%} truncated, {rates['no_answer']:.1%} no answer{team * (phase == 'handoff')}"


def warnings(arms: Sequence[Arm]) -> list[str]:
    teams = [arm for arm in arms if "handoff" in arm.tallies]
    return [f"{arm.name}: {warning}" for arm in teams for warning in nearly_solo(authorship(arm.tallies["handoff"]))]
