"""The report's tables, each with a row for every arm."""

from collections import defaultdict
from dataclasses import dataclass

from tandem_rlvr.evaluation.scores import MACRO
from tandem_rlvr.report.arms import Arm
from tandem_rlvr.report.comparison import Cell, Comparison
from tandem_rlvr.report.measures import Measure


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[tuple[Arm, list[Cell | None]]]  # an arm may lack a phase

    @property
    def grader_failures(self) -> str:
        """A sentence about the answers that could not be graded, or an empty text if there are none."""
        most = {arm.name: max((c.grader_failures for c in cells if c), default=0) for arm, cells in self.rows}
        counts = ", ".join(f"{count} for {name}" for name, count in most.items() if count)
        return counts and f"Answers on which the grader failed count as wrong; in one figure, at most {counts}."


def summary(comparison: Comparison) -> Table:
    """Return the table of the headline measures that every problem has."""
    return _headlines(comparison, "Mean over benchmarks", of_some_problems=False)


def use_of_reasoning(comparison: Comparison) -> Table:
    """Return the table of takeover, monitor and reliance, which only some problems have."""
    return _headlines(comparison, "Use of the reasoning, over the problems that could be scored", of_some_problems=True)


def _headlines(comparison: Comparison, caption: str, of_some_problems: bool) -> Table:
    """Return a table with the first junior as the partner. `by_junior` has the other juniors."""
    measures = [measure for measure in comparison.headlines if measure.of_some_problems == of_some_problems]
    junior = next((measure.junior for measure in measures if measure.junior), "")
    shown = [measure for measure in measures if measure.junior in ("", junior)]
    caption += f", with {junior} as the partner" if junior else ""
    return _table(comparison, caption, {measure.title: (measure, MACRO) for measure in shown})


def by_fraction(comparison: Comparison) -> list[Table]:
    """Return a table for each curve over the share of a text that is kept."""
    curves: dict[str, dict[str, tuple[Measure, str]]] = defaultdict(dict)
    for measure in comparison.measures:
        if measure.by_fraction:
            curves[curve_title(measure)][f"{measure.by_fraction[1]:.0%}"] = measure, MACRO
    return [_table(comparison, f"{title} (%), by the share kept", columns) for title, columns in curves.items()]


def curve_title(measure: Measure) -> str:
    assert measure.by_fraction
    return measure.by_fraction[0] + (f" with {measure.junior}" if measure.junior else "")


def by_junior(comparison: Comparison) -> list[Table]:
    """Return a table of seniors against juniors for each headline measure that involves a junior."""
    if not comparison.has_several_juniors:
        return []
    with_juniors = [measure for measure in comparison.headlines if measure.junior]
    return [
        _table(comparison, f"{title}, by junior", {m.junior: (m, MACRO) for m in with_juniors if m.title == title})
        for title in dict.fromkeys(measure.title for measure in with_juniors)
    ]


def by_benchmark(comparison: Comparison, measures: list[Measure]) -> list[Table]:
    names = [*comparison.benchmarks, *([MACRO] if len(comparison.benchmarks) > 1 else [])]

    def heading(measure: Measure, name: str) -> str:
        return "all" if name == MACRO and measure.of_some_problems else name

    return [_table(comparison, comparison.title(m), {heading(m, name): (m, name) for name in names}) for m in measures]


def _table(comparison: Comparison, caption: str, columns: dict[str, tuple[Measure, str]]) -> Table:
    rows = [(arm, [comparison.cell(arm, *column) for column in columns.values()]) for arm in comparison.arms]
    return Table(caption, list(columns), rows)
