"""The report's tables, each with a row for every arm."""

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
    """Return the table of headline measures, with the first junior as the partner.

    `by_junior` has the other juniors.
    """
    junior = next((measure.junior for measure in comparison.headlines if measure.junior), "")
    shown = [measure for measure in comparison.headlines if measure.junior in ("", junior)]
    caption = "Mean over benchmarks" + (f", with {junior} as the partner" if junior else "")
    return _table(comparison, caption, {measure.title: (measure, MACRO) for measure in shown})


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
    return [_table(comparison, comparison.title(m), {name: (m, name) for name in names}) for m in measures]


def _table(comparison: Comparison, caption: str, columns: dict[str, tuple[Measure, str]]) -> Table:
    rows = [(arm, [comparison.cell(arm, *column) for column in columns.values()]) for arm in comparison.arms]
    return Table(caption, list(columns), rows)
