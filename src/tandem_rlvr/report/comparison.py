"""Each arm's figures over its seeds, and its paired difference from a baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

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
    def size_text(self) -> str:
        """The size of the difference with its unit, such as "4.3 points"."""
        assert self.difference
        unit = {"%": " points", "AUROC": ""}.get(self.measure.unit, f" {self.measure.unit}")
        return self._shown((abs(self.difference[0]), None)) + unit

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

    def __init__(self, arms: Sequence[Arm], measures: Sequence[Measure], known: "_Estimates | None" = None) -> None:
        self.arms, self.measures, self._known = arms, measures, known or _Estimates()
        cells = (cell for measure in measures for arm in arms for cell in self._known.cells(measure, arm, arms[0]))
        self.cells = {(cell.arm, cell.measure, cell.benchmark): cell for cell in cells}
        self.benchmarks = list(dict.fromkeys(name for _, _, name in self.cells if name != MACRO))
        self.headlines = [measure for measure in measures if measure.headline]
        self.has_several_juniors = len({measure.junior for measure in measures if measure.junior}) > 1

    def against(self, baseline: Arm) -> "Comparison":
        """Return the comparison with another baseline. It has no curves over rounds, which show no differences."""
        arms = sorted(self.arms, key=lambda arm: arm is not baseline)
        return Comparison(arms, [measure for measure in self.measures if not measure.by_round], self._known)

    def cell(self, arm: Arm, measure: Measure, benchmark: str = MACRO) -> Cell | None:
        return self.cells.get((arm, measure, benchmark))

    def title(self, measure: Measure) -> str:
        return measure.title + self._with_junior(measure)

    def _with_junior(self, measure: Measure) -> str:
        return f", with {measure.junior}" if self.has_several_juniors and measure.junior else ""

    def conclusion(self, arm: Arm) -> str:
        """Return a sentence on how the arm differs from the baseline in the headline measures, and by how much."""
        cells = [cell for measure in self.headlines if (cell := self.cell(arm, measure))]
        verdicts, baseline = {cell.verdict for cell in cells}, self.arms[0].name

        def where(verdict: str) -> str:
            sizes = defaultdict(list)
            for cell in (cell for cell in cells if cell.verdict == verdict):
                sizes[cell.measure.name].append(cell.size_text + self._with_junior(cell.measure).removeprefix(","))
            return ", ".join(f"{name} (by {' and '.join(some)})" for name, some in sizes.items())

        kinds = [verdict for verdict in ("better", "worse", "higher", "lower") if verdict in verdicts]
        if clear := [f"{verdict} in {where(verdict)}" for verdict in kinds]:
            rest = " The rest is within noise." if "within noise" in verdicts else ""
            rest = " The rest is undecided." if "cannot tell" in verdicts else rest
            return f"{arm.name} is {', and '.join(clear)}, against {baseline}.{rest}"
        if "cannot tell" in verdicts:
            return f"{arm.name} cannot be told from {baseline} on so few problems."
        if "within noise" in verdicts:
            return f"{arm.name} cannot be told from {baseline}: every difference is within noise."
        return f"{arm.name} and {baseline} have too little in common to be compared."


class _Estimates:
    """Computes each arm's figures and each pair's differences once, for all the baselines that they serve."""

    def __init__(self) -> None:
        self._means: dict[tuple[Measure, Arm], PerProblem] = {}
        self._own: dict[tuple[Measure, Arm], dict[str, tuple[Estimate, statistics.Seeds]]] = {}
        self._paired: dict[tuple[Measure, Arm, Arm], dict[str, tuple[Estimate, bool]]] = {}

    def cells(self, measure: Measure, arm: Arm, baseline: Arm) -> Iterator[Cell]:
        """Yield the arm's cell for each benchmark, and for all together. It has none if a seed lacks the measure."""
        paired = self._differences(measure, arm, baseline) if arm is not baseline else {}
        for name, (estimate, seeds) in self._figures(measure, arm).items():
            difference, is_clear = paired.get(name, (None, False))
            verdict = _verdict(measure, difference, is_clear) if difference else ""
            yield Cell(arm, measure, name, estimate, seeds.figures, difference, verdict)

    def _figures(self, measure: Measure, arm: Arm) -> dict[str, tuple[Estimate, statistics.Seeds]]:
        if (measure, arm) in self._own:
            return self._own[measure, arm]
        is_whole = all(seed in measure.values for seed in arm.seeds)
        mean = self._means[measure, arm] = _mean(measure, arm) if is_whole else {}
        found, by_seed = self._own.setdefault((measure, arm), {}), _seeds(measure, arm, mean) if mean else {}
        least, most = -1.0 if measure.is_signed else 0.0, 1.0 if measure.k or measure.is_share else math.inf
        for name, rows in _strata(arm, measure, mean).items():
            over_problems = statistics.estimate(rows, *measure.functions(False))
            value, interval = statistics.widened_for_seeds(over_problems, by_seed[name])
            found[name] = (value, interval and [max(least, interval[0]), min(interval[1], most)]), by_seed[name]
        return found

    def _differences(self, measure: Measure, arm: Arm, baseline: Arm) -> dict[str, tuple[Estimate, bool]]:
        """Return the difference on the problems that both arms have, and whether it passes the permutation test."""
        if (measure, arm, baseline) in self._paired:
            return self._paired[measure, arm, baseline]
        ours, theirs = self._figures(measure, arm), self._figures(measure, baseline)
        own, other = self._means[measure, arm], self._means[measure, baseline]
        both = {idx: (name, values + other[idx][1]) for idx, (name, values) in own.items() if idx in other}
        found, reverse = self._paired[measure, arm, baseline], self._paired[measure, baseline, arm] = {}, {}
        for name, rows in _strata(arm, measure, both).items():
            over_problems = statistics.estimate(rows, *measure.functions(True))
            value, ends = statistics.widened_for_seeds(over_problems, ours[name][1], theirs[name][1])
            # A bootstrap knows only the differences that it saw, so a few that happen to agree give a narrow interval.
            is_clear = bool(ends and not ends[0] <= 0 <= ends[1]) and (
                statistics.chance_of_difference(rows, *measure.functions(True)) <= SIGNIFICANCE
            )
            found[name] = (value, ends), is_clear
            reverse[name] = (0.0 - value, ends and [0.0 - ends[1], 0.0 - ends[0]]), is_clear
        return found


def _mean(measure: Measure, arm: Arm) -> PerProblem:
    """Average each problem's values over the seeds.

    In a measure of some problems, every problem counts once, however many of the seeds have it.
    """
    seeds = [measure.values[seed] for seed in arm.seeds]
    benchmarks, mean = {idx: name for seed in seeds for idx, (name, _) in seed.items()}, {}
    for idx, name in sorted(benchmarks.items()):
        values = [seed[idx][1] for seed in seeds if idx in seed]
        mean[idx] = name, tuple(np.sum(values, axis=0) / len(values if measure.of_some_problems else seeds))
    return mean


def _strata(arm: Arm, measure: Measure, problems: PerProblem) -> dict[str, Strata]:
    rows: list[Any] = [(arm.seeds[0].problem_key(idx, measure.part), values) for idx, (_, values) in problems.items()]
    found = strata((name for name, _ in problems.values()), rows) if rows else {}
    return found | {MACRO: [rows]} if rows and measure.of_some_problems else found


def _seeds(measure: Measure, arm: Arm, mean: PerProblem) -> dict[str, statistics.Seeds]:
    each = [_strata(arm, measure, measure.values[seed]) for seed in arm.seeds]
    return {
        name: statistics.Seeds.of([seed[name] for seed in each], rows, *measure.functions(False))
        if all(name in seed for seed in each)
        else statistics.Seeds([math.nan] * len(each))
        for name, rows in _strata(arm, measure, mean).items()
    }


def _verdict(measure: Measure, difference: Estimate, is_clear: bool) -> str:
    if difference[1] is None:
        return "cannot tell"
    low, high = difference[1]
    if low <= 0 <= high:
        return "within noise"
    if not is_clear:
        return "cannot tell"
    if measure.lower_is_better is None:
        return "higher" if low > 0 else "lower"
    return "better" if (low > 0) != measure.lower_is_better else "worse"
