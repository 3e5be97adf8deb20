"""The miniature's own table and figure, which add the share of shorthand to what the report measures."""

from pathlib import Path
from statistics import fmean

from tandem_rlvr.core.files import replacing
from tandem_rlvr.evaluation import results
from tandem_rlvr.report import charts, figures
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.evaluations import SOLO, Evaluation
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.studies.miniature import task

SHOWN = ("solo pass@1", "handoff pass@1", "junior's cross-entropy")


def write(report: Comparison, out: Path) -> str:
    arms = report.arms
    shorthand = {seed: _shorthand(seed) for arm in arms for seed in arm.seeds}
    measures = [next(measure for measure in report.measures if measure.name == name) for name in SHOWN]
    measures.append(Measure("steps in shorthand", "%", shorthand, lower_is_better=None, is_share=True))
    return write_table(Comparison(arms, measures), out)


def write_table(found: Comparison, out: Path, suffix: str = "") -> str:
    """All its measures, as summary.md and figure.png."""
    arms, measures = found.arms, found.measures
    cells = {arm: [cell for measure in measures if (cell := found.cell(arm, measure))] for arm in arms}
    titles = [f"{measure.name} ({measure.unit})" for measure in measures]
    rows = [["", *titles], ["---"] * (len(titles) + 1)]
    rows += [[arm.name, *(cell.value_text for cell in cells[arm])] for arm in arms]
    rows += [[f"{arm.name} - {arms[0].name}", *(cell.difference_text for cell in cells[arm])] for arm in arms[1:]]
    rows += [[f"{arm.name}, by seed", *(cell.seeds_text for cell in cells[arm])] for arm in arms if arm.seeds[1:]]
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    with replacing(out / f"summary{suffix}.md") as temporary:
        temporary.write_text(text)
    panels = [charts.rows(title, [cells[arm][column] for arm in arms]) for column, title in enumerate(titles)]
    figures.save(panels, [arm.name for arm in arms], out / f"figure{suffix}.png")
    return f"{text}\nThis is in {out}/summary{suffix}.md, beside figure{suffix}.png and report.html."


def _shorthand(seed: Evaluation) -> PerProblem:
    gens = results.read_entries(seed.files[SOLO], "gens")
    return {gen["idx"]: (gen["benchmark"], (fmean(map(task.shorthand_share, gen["texts"])),)) for gen in gens}
