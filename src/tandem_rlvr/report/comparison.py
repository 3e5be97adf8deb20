"""Each arm's figures over its seeds, and its paired difference from the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from tandem_rlvr.core import statistics
from tandem_rlvr.core.statistics import Estimate
from tandem_rlvr.evaluation.grader_failures import failures_in
from tandem_rlvr.evaluation.printing import with_interval
from tandem_rlvr.evaluation.scores import MACRO, about_programs, authorship, programs, strata
from tandem_rlvr.report.arms import Arm
from tandem_rlvr.report.measures import Measure, PerProblem

SIGNIFICANCE = 0.05
Strata = list[list[statistics.ProblemValue]]


@dataclass(frozen=True)
class Cell:
    arm: Arm
    measure: Measure
    benchmark: str
    estimate: Estimate
    seeds: list[float]  # each one's own figure
    difference: Estimate | None = None
    verdict: str = ""

    @property
    def value_text(self) -> str:
        return self._shown(self.estimate)

    @property
    def difference_text(self) -> str:
        return self._shown(self.difference, "+") if self.difference else ""

    @property
    def seeds_text(self) -> str:
        return ", ".join(self._shown((value, None)) for value in self.seeds) if len(self.seeds) > 1 else ""

    @property
    def grader_failures(self) -> int:
        """The number of answers behind this figure that count as wrong only because the grader timed out or failed."""
        part, total = self.measure.part, 0
        for seed in (seed for seed in self.arm.seeds if part in seed.headers):
            if part in seed.tallies and self.benchmark != MACRO:
                own = (each for each in seed.tallies[part] if self.benchmark in (each.benchmark, each.set))
                total += sum(each.grader_timeouts + each.grader_errors for each in own)
            else:
                total += failures_in(seed.headers[part])
        return total

    @property
    def rates_text(self) -> str:
        part = self.measure.part
        if not self.measure.k:
            return ""
        tables = [(seed.headers[part]["rates"], authorship(seed.tallies[part])) for seed in self.arm.seeds]
        own = [
            {key: value for table in both for key, value in (table | table["by_benchmark"])[self.benchmark].items()}
            for both in tables
        ]
        mean = {key: fmean(rates[key] for rates in own) for key in own[0]}
        team = f"; junior {mean['junior_share']:.0%}, {mean['handoffs_per_chain']:.1f} handoffs a chain"
        figures = programs([tally for seed in self.arm.seeds for tally in seed.tallies[part]]).get(self.benchmark)
        answers = about_programs(figures) if figures else f"{mean['no_answer']:.1%} no answer"
        answers += f", {self.grader_failures} not graded" if self.grader_failures else ""
        return f"{mean['truncated']:.1%} truncated, {answers}{team * (part.phase == 'handoff')}"

    def _shown(self, estimate: Estimate, sign: str = "") -> str:
        value = estimate[0] if math.isfinite(estimate[0]) else None
        return with_interval(value, estimate[1], self.measure.scale, f"{sign}.{self.measure.digits}f")


class Comparison:
    """The comparison of each arm with the first one, which is the baseline."""

    def __init__(self, arms: Sequence[Arm], measures: Sequence[Measure]) -> None:
        self.arms, self.measures = arms, measures
        self.cells = {(cell.arm, m, cell.benchmark): cell for m in measures for cell in _cells(m, arms)}
        self.benchmarks = list(dict.fromkeys(name for _, _, name in self.cells if name != MACRO))
        self.headlines = [measure for measure in measures if measure.headline]
        self.has_several_juniors = len({measure.junior for measure in measures if measure.junior}) > 1

    def cell(self, arm: Arm, measure: Measure, benchmark: str = MACRO) -> Cell | None:
        return self.cells.get((arm, measure, benchmark))

    def title(self, measure: Measure) -> str:
        return measure.title + (f", with {measure.junior}" if self.has_several_juniors and measure.junior else "")

    def conclusion(self, arm: Arm) -> str:
        cells = [cell for measure in self.headlines if (cell := self.cell(arm, measure))]
        verdicts, baseline = {cell.verdict for cell in cells}, self.arms[0].name

        def where(verdict: str) -> str:
            names = [cell.measure.name for cell in cells if cell.verdict == verdict]
            tested = [cell.measure.name for cell in cells if cell.verdict]
            return ", ".join(
                name + (f" ({n} of {of} juniors)" if (n := names.count(name)) < (of := tested.count(name)) else "")
                for name in dict.fromkeys(names)
            )

        if clear := [f"{verdict} in {where(verdict)}" for verdict in ("better", "worse") if verdict in verdicts]:
            rest = " The rest is within noise." if "within noise" in verdicts else ""
            rest = " The rest is undecided." if "cannot tell" in verdicts else rest
            return f"{arm.name} is {', and '.join(clear)}, against {baseline}.{rest}"
        if "cannot tell" in verdicts:
            return f"{arm.name} cannot be told from {baseline} on so few problems."
        if "within noise" in verdicts:
            return f"{arm.name} cannot be told from {baseline}: every difference is within noise."
        return f"{arm.name} and {baseline} have too little in common to be compared."


def _cells(measure: Measure, arms: Sequence[Arm]) -> list[Cell]:
    having = [arm for arm in arms if all(seed in measure.values for seed in arm.seeds)]
    means = {arm: _mean([measure.values[seed] for seed in arm.seeds]) for arm in having}
    by_seed = {arm: _seeds(measure, arm, means[arm]) for arm in having}
    baseline, cells = arms[0], []
    for arm in having:
        theirs = means.get(baseline, {}) if arm is not baseline else {}
        paired = _strata(
            arm, measure, {i: (name, own + theirs[i][1]) for i, (name, own) in means[arm].items() if i in theirs}
        )
        for name, rows in _strata(arm, measure, means[arm]).items():
            seeds = by_seed[arm][name]
            value, interval = statistics.widened_for_seeds(statistics.estimate(rows, *measure.functions(False)), seeds)
            interval = interval and [
                max(0.0, interval[0]),
                min(interval[1], 1.0 if measure.k or measure.is_share else math.inf),
            ]
            difference, verdict = None, ""
            if name in paired:
                over_problems = statistics.estimate(paired[name], *measure.functions(True))
                difference = statistics.widened_for_seeds(over_problems, seeds, by_seed[baseline][name])
                verdict = _verdict(measure, difference, paired[name])
            cells.append(Cell(arm, measure, name, (value, interval), seeds.figures, difference, verdict))
    return cells


def _mean(seeds: Sequence[PerProblem]) -> PerProblem:
    """Average each problem's values over the seeds.

    Only legibility may lack a problem in a seed, which then adds nothing.
    """
    benchmarks = {idx: name for seed in seeds for idx, (name, _) in seed.items()}
    return {
        idx: (name, tuple(np.sum([seed[idx][1] for seed in seeds if idx in seed], axis=0) / len(seeds)))
        for idx, name in sorted(benchmarks.items())
    }


def _strata(arm: Arm, measure: Measure, problems: PerProblem) -> dict[str, Strata]:
    rows = [(arm.seeds[0].problem_key(idx, measure.part), values) for idx, (_, values) in problems.items()]
    return strata((name for name, _ in problems.values()), rows) if rows else {}


def _seeds(measure: Measure, arm: Arm, mean: PerProblem) -> dict[str, statistics.Seeds]:
    each = [_strata(arm, measure, measure.values[seed]) for seed in arm.seeds]
    return {
        name: statistics.Seeds.of([seed[name] for seed in each], rows, *measure.functions(False))
        if all(name in seed for seed in each)
        else statistics.Seeds([math.nan] * len(each))
        for name, rows in _strata(arm, measure, mean).items()
    }


def _verdict(measure: Measure, difference: Estimate, rows: Strata) -> str:
    if difference[1] is None:
        return "cannot tell"
    low, high = difference[1]
    if low <= 0 <= high:
        return "within noise"
    # A bootstrap knows only the differences that it saw, so a few that happen to agree give a narrow interval.
    if statistics.chance_of_difference(rows, *measure.functions(True)) > SIGNIFICANCE:
        return "cannot tell"
    if measure.lower_is_better is None:
        return "higher" if low > 0 else "lower"
    return "better" if (low > 0) != measure.lower_is_better else "worse"
