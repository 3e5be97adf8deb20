"""The table and the figure with which a study on the miniature ends."""

from pathlib import Path

from tandem_rlvr.core.files import replacing
from tandem_rlvr.report import charts, figures
from tandem_rlvr.report.comparison import Comparison


def write_table(found: Comparison, out: Path, suffix: str = "") -> str:
    """Write all the measures of a comparison as summary.md and figure.png, and return the table."""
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
