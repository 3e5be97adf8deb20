"""Charts as PDF and PNG files, for a paper."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tandem_rlvr.core.files import replacing
from tandem_rlvr.report.charts import COLOURS, X_AXES, Chart
from tandem_rlvr.report.owned_files import figure_stamp

MARKERS, DASHES = "os^Dv", ("-", "--", ":", "-.")
STYLE = {
    "text.parse_math": False,  # a folder's name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,
}
KEYS = {
    "pass_at_k": "Bars are 95% intervals. Arms are set apart sideways.",
    "rows": "Bars are 95% intervals, and ticks are seeds.",
    "curves": "Lines are means over seeds, and bands their range.",
    "rounds": "Bands are 95% intervals.",
    "fractions": "Bands are 95% intervals.",
}
MOST_COLUMNS = 4


def save_all(figures: Mapping[str, Sequence[Chart]], arms: Sequence[str], folder: Path) -> None:
    """Save each figure as a PDF and a PNG file, named after its title."""
    taken: set[str] = set()
    for title, charts in figures.items():
        name = stem = re.sub(r"[^\w.-]+", "_", title)[:60]
        while name.casefold() in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        taken.add(name.casefold())
        save(charts, arms, folder / f"{name}.pdf", folder / f"{name}.png", stamped=True)


def save(charts: Sequence[Chart], arms: Sequence[str], *files: Path, stamped: bool = False) -> None:
    """Draw the charts, which are of one kind, side by side. The next report removes a figure that is `stamped`."""
    kind, columns = charts[0].kind, min(len(charts), MOST_COLUMNS)
    lines = math.ceil(len(charts) / columns)
    height = 0.9 + 0.28 * len(arms) if kind == "rows" else 2.7 + 0.2 * math.ceil(len(arms) / 3) / lines
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(6, 3.2 * columns), lines * height + 0.3), layout="constrained")
        grid = figure.subplots(lines, columns, squeeze=False, sharey=kind in ("pass_at_k", "rows")).ravel()
        for axes in grid[len(charts) :]:
            axes.remove()
        handles: dict[int, Any] = {}
        for axes, chart in zip(grid, charts, strict=False):
            axes.set_title(textwrap.fill(chart.title, 44), fontsize=9)
            handles |= {position: _draw(axes, chart, position, arms) for position in chart.series}
        named = {} if kind == "rows" else dict(sorted(handles.items()))
        options = {"loc": "outside lower center", "ncols": 3, "frameon": False, "title_fontsize": 8}
        figure.legend(named.values(), [arms[position] for position in named], title=KEYS[kind], **options)
        for file in files:
            with replacing(file) as temporary:
                metadata = {"Software" if file.suffix == ".png" else "Creator": figure_stamp(file)} if stamped else None
                figure.savefig(temporary, format=file.suffix[1:], dpi=200, metadata=metadata)


def _draw(axes: Any, chart: Chart, position: int, arms: Sequence[str]) -> Any:
    points, colour = chart.series[position], COLOURS[position % len(COLOURS)]
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    lows, highs = ([(point[2:] or point[1:] * 2)[end] for point in points] for end in (0, 1))
    look = {"color": colour, "marker": MARKERS[position % len(MARKERS)], "markersize": 4, "linewidth": 1.2}
    if chart.kind == "rows":
        seeds = chart.seeds.get(position, [])
        axes.hlines(position, lows, highs, color=colour)
        axes.plot(seeds, [position] * len(seeds), "|", color="black", markersize=9)
        axes.set(yticks=range(len(arms)), yticklabels=arms, ylim=(len(arms) - 0.5, -0.5))
        return axes.plot(ys, [position], **look)[0]
    if chart.kind == "pass_at_k":
        places = [index + 0.6 * ((position + 0.5) / len(arms) - 0.5) for index in range(len(xs))]
        axes.vlines(places, lows, highs, color=colour, linewidth=1)
        axes.set(xticks=range(len(xs)), xticklabels=[f"{k:g}" for k in xs], xlabel="k", ylabel="pass@k (%)")
        return axes.plot(places, ys, **look)[0]
    axes.fill_between(xs, lows, highs, color=colour, alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_xlabel(X_AXES[chart.kind])
    every = max(1, len(xs) // 4)  # each arm's markers fall on other steps, so that tied curves both show
    return axes.plot(
        xs, ys, linestyle=DASHES[position % len(DASHES)], markevery=(position * every // len(arms), every), **look
    )[0]
