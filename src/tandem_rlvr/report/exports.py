"""The report's figures as CSV and JSON, and its tables as LaTeX."""

import csv
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import note
from tandem_rlvr.report import owned_files, tables
from tandem_rlvr.report.comparison import Cell, Comparison
from tandem_rlvr.report.tables import Table

FORMAT_VERSION = 1
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # \\ would read [ and *
)
DOCUMENT = r"""\documentclass{article}
\usepackage[margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
%s\end{document}
"""
LAST_LATIN = "\u017f"


def write_tables(comparison: Comparison, folder: Path) -> None:
    records = [_record(cell, comparison) for cell in comparison.cells.values()]
    lines = csv.writer(spreadsheet := io.StringIO())
    lines.writerow(records[0])
    lines.writerows(map(_for_spreadsheet, record.values()) for record in records)
    use = tables.use_of_reasoning(comparison)
    parts = {
        "summary": [tables.summary(comparison)],
        "reasoning": [use, *tables.by_fraction(comparison)] if use.columns else [],
        "juniors": tables.by_junior(comparison),
        "benchmarks": tables.by_benchmark(comparison, comparison.headlines) if len(comparison.benchmarks) > 1 else [],
    }
    texts = {name: "".join(map(_latex, found)) for name, found in parts.items() if found}
    texts["all"] = DOCUMENT % "".join(f"\\input{{{name}}}\\clearpage\n" for name in texts)
    files = {f"{name}.tex": owned_files.stamped(text) for name, text in texts.items()}
    files["results.json"] = json.dumps({"format_version": FORMAT_VERSION, "rows": records}, indent=2) + "\n"
    owned_files.write_all(folder, files | {"results.csv": spreadsheet.getvalue()}, (f"{name}.tex" for name in parts))
    if (last := max("".join(texts.values()))) > LAST_LATIN:
        note(f"the LaTeX tables hold characters such as {last}. Compile them with XeLaTeX and a font that has those.")


def _record(cell: Cell, comparison: Comparison) -> dict[str, Any]:
    measure = cell.measure

    def scaled(value: float) -> float | None:
        return round(value * measure.scale, 6) if math.isfinite(value) else None

    def spread(estimate: Any, names: Sequence[str]) -> dict[str, float | None]:
        value, interval = estimate or (math.nan, None)
        return dict(zip(names, map(scaled, (value, *(interval or [math.nan] * 2))), strict=True))

    return {
        "arm": cell.arm.name,
        "measure": measure.name,
        "junior": measure.junior or None,
        "benchmark": cell.benchmark,
        "unit": measure.unit,
        **spread(cell.estimate, ("value", "low", "high")),
        "seeds": [seed.seed for seed in cell.arm.seeds],
        "seed_values": [scaled(value) for value in cell.seeds],
        "baseline": comparison.arms[0].name if cell.difference else None,
        **spread(cell.difference, ("difference", "difference_low", "difference_high")),
        "verdict": cell.verdict or None,
        "grader_failures": cell.grader_failures,
    }


def _for_spreadsheet(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join("" if each is None else str(each) for each in value)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _latex(table: Table) -> str:
    def line(*cells: str) -> str:
        return " & ".join(cells) + " \\\\\n"

    baseline, width = table.rows[0][0].name, len(table.columns)
    body = "".join(
        line(_text(arm.name), *(_number(c.value_text if c else "") for c in cells)) for arm, cells in table.rows
    )
    if table.rows[1:]:
        body += "\\midrule\n" + line(
            f"\\multicolumn{{{width + 1}}}{{l}}{{\\emph{{Difference from {_text(baseline)}}}}}"
        )
    for arm, cells in table.rows[1:]:
        body += line(_text(arm.name), *(_number(cell.difference_text if cell else "") for cell in cells))
    counts = sorted({len(arm.seeds) for arm, _ in table.rows} - {1})
    covered = (
        f"problems and {' or '.join(map(str, counts))} training seeds" if counts else "problems, and not over seeds"
    )
    if counts and (single := [arm.name for arm, _ in table.rows if len(arm.seeds) == 1]):
        covered += f" (problems alone for {', '.join(single)})"
    caption = f"{table.caption[0].upper()}{table.caption[1:]}. Brackets are 95% intervals over {covered}."
    caption += f" {table.grader_failures}" if table.grader_failures else ""
    return (
        f"% Needs booktabs and graphicx.\n\\begin{{table}}[ht]\n\\centering\n\\caption{{{_text(caption)}}}\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"\\begin{{tabular}}{{l{'c' * width}}}\n\\toprule\n{line('', *map(_heading, table.columns))}\\midrule\n"
        f"{body}\\bottomrule\n\\end{{tabular}}}}\n\\end{{table}}\n"
    )


def _text(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split()))).translate(LATEX)


def _heading(title: str) -> str:
    return "\\shortstack{" + " \\\\ (".join(map(_text, title.split(" (", 1))) + "}"


def _number(shown: str) -> str:
    value, _, interval = shown.partition(" ")
    return "--" if value in ("", "n/a") else f"${value}$" + (f" {{\\scriptsize ${interval}$}}" if interval else "")
