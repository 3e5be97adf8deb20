"""`tandem report`: the page, and its short form for the terminal."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import jinja2

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import printable
from tandem_rlvr.core.files import replacing
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.evaluation.scores import MACRO
from tandem_rlvr.report import comparison, figures
from tandem_rlvr.report.arms import Arm, choose_baseline, find_arms

ASSETS = Path(__file__).parent / "assets"
TRANSCRIPT_BYTES = 16 << 20


def report(folders: Sequence[Path], out: Path, baseline_name: str | None, figure_folder: Path | None) -> None:
    arms = find_arms(folders)
    baseline = choose_baseline(arms, baseline_name)
    arms.sort(key=lambda arm: arm is not baseline)
    evaluated = [arm for arm in arms if arm.headers]
    comparison.require_pairable(evaluated)
    for arm in evaluated:
        arm.load_samples(TRANSCRIPT_BYTES // len(evaluated))
    tables = [
        comparison.rows_of(measure, evaluated, baseline) for measure in comparison.measures(evaluated) if baseline
    ]
    headlines = [row for rows in tables for row in rows if row.measure.headline and row.benchmark == MACRO]
    warnings = comparison.warnings(evaluated)
    transcripts = [transcript for arm in evaluated for transcript in arm.transcripts]
    script = (ASSETS / "transcripts.js").read_text()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = templates.get_template("report.html").render(
        arms=arms,
        evaluated=evaluated,
        baseline=baseline,
        headlines=headlines,
        conclusions=[_conclusion(position, evaluated, headlines) for position in range(1, len(evaluated))],
        warnings=warnings,
        tables=tables,
        figures=figures.draw_all(arms, figure_folder),
        # With no "<" left in it, model text cannot end the element that holds it.
        transcripts=json.dumps(transcripts, separators=(",", ":")).replace("<", "\\u003c"),
        kept=len(transcripts),
        sampled=sum(tally.samples for arm in evaluated for tallies in arm.tallies.values() for tally in tallies),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        interval_method=statistics.METHOD,
    )
    with replacing(out) as temporary:
        temporary.write_text(html, encoding="utf-8")
    _print_summary(evaluated, headlines)
    for warning in warnings:
        print(f"warning: {printable(warning)}")
    print(f"Wrote {out}" + (f", and its figures to {figure_folder}" if figure_folder else ""))


def _conclusion(position: int, arms: Sequence[Arm], headlines: Sequence[comparison.Row]) -> str:
    cells = [(row.measure.name.partition(" (")[0], cell) for row in headlines if (cell := row.cells[position])]
    arm, baseline = arms[position].name, arms[0].name
    clear = [f"{cell.verdict} in {name}" for name, cell in cells if cell.verdict in ("better", "worse")]
    noisy = any(cell.verdict == "within noise" for _, cell in cells)
    unclear = any(cell.verdict == "cannot tell" for _, cell in cells)
    if clear:
        rest = " The rest is undecided." if unclear else " The rest is within noise." if noisy else ""
        return f"{arm} is {', '.join(clear)}, against {baseline}.{rest}"
    if unclear:
        return f"{arm} cannot be told from {baseline} on so few problems."
    if noisy:
        return f"{arm} cannot be told from {baseline}: every difference is within noise."
    return f"{arm} and {baseline} have too little in common to be compared."


def _print_summary(arms: Sequence[Arm], headlines: Sequence[comparison.Row]) -> None:
    for position, arm in enumerate(arms):
        cells = [(row.measure.name, cell) for row in headlines if (cell := row.cells[position])]
        print(arm.name + (f", and its paired difference from {arms[0].name}" if position else ""))
        print_table([[name, cell.value, cell.difference, cell.verdict] for name, cell in cells])
