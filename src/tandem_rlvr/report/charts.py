"""What each chart shows. The page draws them in the browser, and figures.py draws them for a paper."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from statistics import fmean
from typing import Literal

from tandem_rlvr.core.registry import registry
from tandem_rlvr.evaluation.scores import MACRO
from tandem_rlvr.report.arms import Arm
from tandem_rlvr.report.comparison import Cell, Comparison
from tandem_rlvr.report.tables import curve_title
from tandem_rlvr.runs.folder import SCORE_PREFIX

# Each has a contrast of 3 or more with the light page and the dark one. With five markers, 60 arms all look different.
COLOURS = (
    *("#1f77c4", "#d55e00", "#009e73", "#c2589b", "#a88400", "#8a63e0"),
    *("#1a9cb5", "#e0314b", "#6b8e23", "#7d8590", "#a0693f", "#d93fe0"),
)
TRAINING_CURVES = {
    "critic/score/mean": "training reward",
    **{f"reward_parts/{part}": f"reward part: {part}" for part in ("think", "schema", "leak", "constraints")},
    "response_length/mean": "tokens in a response",
    "reward_parts/held_out": "share passing the held-out tests",
    f"{SCORE_PREFIX}4": "validation pass@4",
    f"{SCORE_PREFIX}1": "validation pass@1",
    "val-aux/pass_at_k_gain": "validation pass@k minus pass@1",
    "val-aux/distinct_answers": "distinct answers to a validation problem",
    "actor/tandem_senior_token_frac": "senior's token share",
    "tandem/handoffs_per_rollout": "handoffs a rollout",
    "environment/turns_per_rollout": "turns a rollout",
    "environment/calls_per_rollout": "calls a rollout",
    "environment/malformed_calls_per_rollout": "malformed calls a rollout",
    "environment/senior_action_frac": "senior's share of actions",
    "tandem/truncated_frac": "share truncated",
    "tandem/mixed_group_frac": "share of groups with mixed rewards",
    "actor/entropy": "entropy (nats)",
    "rollout_corr/k3_kl": "sampler-to-trainer KL",
}
RECIPE_CURVES = registry().CURVES
TRAINING_CURVES |= {f"any recipe/{name}": title for name, title in RECIPE_CURVES.items()}
MOST_POINTS = 200  # of a curve in the page
X_AXES = {
    "pass_at_k": "k",
    "curves": "step",
    "rounds": "round",
    "coverage": "coverage: chains accepted (%)",
    "fractions": "share of the text kept (%)",
}
Point = tuple[float, ...]  # x and y, then the ends of a range if there is one


@dataclass(frozen=True)
class Chart:
    kind: Literal["pass_at_k", "rows", "curves", "rounds", "coverage", "fractions"]
    title: str
    series: dict[int, list[Point]]  # by the arm's position
    seeds: dict[int, list[float]] = field(default_factory=dict)  # under "rows"


def benchmarks_shown(comparison: Comparison) -> list[str]:
    return [MACRO, *comparison.benchmarks] if len(comparison.benchmarks) > 1 else comparison.benchmarks


def pass_at_k(comparison: Comparison, arms: Sequence[Arm], benchmark: str) -> list[Chart]:
    charts: dict[str, Chart] = {}
    for measure in comparison.measures:
        title = measure.part.phase + (f" with {measure.junior}" if measure.junior else "")
        for position, arm in enumerate(arms):
            if measure.k and (cell := comparison.cell(arm, measure, benchmark)):
                chart = charts.setdefault(title, Chart("pass_at_k", title, {}))
                chart.series.setdefault(position, []).append(_point(measure.k, cell))
    return list(charts.values())


def by_round(comparison: Comparison, arms: Sequence[Arm], benchmark: str) -> list[Chart]:
    charts: dict[str, Chart] = {}
    for measure in comparison.measures:
        for position, arm in enumerate(arms):
            cell = measure.by_round and comparison.cell(arm, measure, benchmark)
            if measure.by_round and cell and math.isfinite(cell.estimate[0]):
                curve, number = measure.by_round
                chart = charts.setdefault(curve, Chart("rounds", f"{curve} (%)", {}))
                chart.series.setdefault(position, []).append(_point(number, cell))
    if precision := charts.pop("precision", None):
        charts["precision"] = _against_coverage(precision, charts["accepted"])
    return list(charts.values())


def by_fraction(comparison: Comparison, arms: Sequence[Arm], benchmark: str) -> list[Chart]:
    """Return each curve over the share of a text that is kept, followed by the paired differences from the baseline."""
    charts: dict[str, Chart] = {}
    for measure in (measure for measure in comparison.measures if measure.by_fraction):
        assert measure.by_fraction
        title, share = curve_title(measure), round(100 * measure.by_fraction[1])
        titles = f"{title} (%)", f"{title}, minus {comparison.arms[0].name} (points)"
        own, paired = (charts.setdefault(each, Chart("fractions", each, {})) for each in titles)
        for position, arm in enumerate(arms):
            if cell := comparison.cell(arm, measure, benchmark):
                own.series.setdefault(position, []).append(_point(share, cell))
            if cell and cell.difference:
                paired.series.setdefault(position, []).append(_point(share, replace(cell, estimate=cell.difference)))
    return [chart for chart in charts.values() if chart.series]


def _against_coverage(precision: Chart, accepted: Chart) -> Chart:
    """Return the chart of precision against the share of chains that were accepted, with a point for each round."""
    coverage = {(position, point[0]): point[1] for position, points in accepted.series.items() for point in points}
    series = {
        position: [(coverage[position, number], *values) for number, *values in points]
        for position, points in precision.series.items()
    }
    return Chart("coverage", "precision: accepted chains that are right (%)", series)


def legibility(comparison: Comparison, arms: Sequence[Arm], benchmark: str) -> list[Chart]:
    read = [measure for measure in comparison.measures if measure.part.phase == "legibility"]
    charts = (
        rows(f"cross-entropy of {m.junior} (nats)", [comparison.cell(a, m, benchmark) for a in arms]) for m in read
    )
    return [chart for chart in charts if chart.series]


def rows(title: str, cells: Sequence[Cell | None]) -> Chart:
    known = {position: cell for position, cell in enumerate(cells) if cell and math.isfinite(cell.estimate[0])}
    seeds = {
        position: [value * cell.measure.scale for value in cell.seeds if math.isfinite(value)]
        for position, cell in known.items()
        if len(cell.seeds) > 1
    }
    return Chart("rows", title, {position: [_point(0, cell)] for position, cell in known.items()}, seeds)


def _point(x: float, cell: Cell) -> Point:
    value, interval = cell.estimate
    return (x, *(each * cell.measure.scale for each in (value, *(interval or ()))))


def training(arms: Sequence[Arm], most_points: float = math.inf) -> dict[str, Chart]:
    """Return a chart of every logged metric, with the mean and range of each arm's seeds. A long curve is thinned."""
    charts: dict[str, Chart] = {}
    for position, arm in enumerate(arms):
        logged: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in (row for run in arm.runs for row in run.metrics()):
            for key, value in row.items():
                if key != "step" and isinstance(value, int | float) and math.isfinite(value):
                    logged[key][row["step"]].append(value)
        own = f"{arm.seeds[0].origin.get('arm')}/"
        logged |= {f"any recipe/{name}": logged[own + name] for name in RECIPE_CURVES if own + name in logged}
        for key, by_step in logged.items():
            points = [(step, fmean(values), min(values), max(values)) for step, values in sorted(by_step.items())]
            every, kept = max(1, math.ceil(len(points) / most_points)), 4 if len(arm.runs) > 1 else 2
            chart = charts.setdefault(key, Chart("curves", TRAINING_CURVES.get(key, key), {}))
            chart.series[position] = [
                (step, *map(_rounded, values))[:kept] for step, *values in _thinned(points, every)
            ]
    return charts


def _thinned(points: Sequence[Point], every: int) -> list[Point]:
    """Return the first and the last point, and the lowest and the highest of each run of them, so that spikes show."""
    runs = (points[start : start + 2 * every] for start in range(0, len(points), 2 * every))
    extremes = {pick(run, key=itemgetter(1)) for run in runs for pick in (min, max)}
    return sorted({points[0], *extremes, points[-1]}) if every > 1 else list(points)


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
