"""The report's figures, fit for a paper too."""

import base64
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.runs import SCORE_PREFIX
from tandem_rlvr.report.arms import Arm

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE = {
    "text.parse_math": False,  # a folder's name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,
}
TRAINING_CURVES = {
    "critic/score/mean": "training reward",
    f"{SCORE_PREFIX}4": "validation pass@4",
    "actor/tandem_senior_token_frac": "senior's token share",
    "tandem/handoffs_per_rollout": "handoffs a rollout",
    "tandem/truncated_frac": "share truncated",
    "tandem/mixed_group_frac": "share of groups with mixed rewards",
    "actor/entropy": "entropy (nats)",
    "rollout_corr/k3_kl": "sampler-to-trainer KL",
}


def draw_all(arms: Sequence[Arm], save_to: Path | None) -> dict[str, dict[str, str]]:
    """For each section of the page, its figures as data URLs by title. `save_to` gets each as PDF and PNG."""
    benchmarks = dict.fromkeys(
        name for arm in arms for phase in arm.tallies for name in arm.headers[phase]["benchmarks"]
    )
    with matplotlib.rc_context(STYLE):
        names = ["macro", *benchmarks] if len(benchmarks) > 1 else benchmarks
        sections = {
            "pass_at_k": {f"pass at k {name}": _pass_at_k(arms, name) for name in names},
            "training": {"training": _training(arms)} if any(arm.run for arm in arms) else {},
        }
        return {
            section: {title: _render(figure, title, save_to) for title, figure in figures.items()}
            for section, figures in sections.items()
        }


def _pass_at_k(arms: Sequence[Arm], benchmark: str) -> Any:
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    for axes, phase in zip(figure.subplots(1, 2, sharey=True), ("solo", "handoff"), strict=True):
        for number, arm in enumerate(arms):
            if phase not in arm.tallies or benchmark not in ("macro", *arm.headers[phase]["benchmarks"]):
                continue
            tables = (arm.headers[phase][key] for key in ("metrics", "intervals"))
            scores, intervals = (t["macro"] if benchmark == "macro" else t["by_benchmark"][benchmark] for t in tables)
            ks, colour = [int(name.removeprefix("pass@")) for name in scores], COLOURS[number % len(COLOURS)]
            axes.plot(ks, [100 * score for score in scores.values()], "o-", color=colour, label=arm.name, markersize=4)
            if all(intervals.values()):
                low, high = ([100 * bounds[side] for bounds in intervals.values()] for side in (0, 1))
                axes.fill_between(ks, low, high, color=colour, alpha=0.12, linewidth=0)
            axes.set_xscale("log", base=2)
            axes.set_xticks(ks, list(map(str, ks)))
        axes.set(title=f"{phase}: {benchmark}", xlabel="k", ylabel="pass@k (%)" if phase == "solo" else "")
    return _with_legend(figure)


def _training(arms: Sequence[Arm]) -> Any:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    histories = {number: arm.run.metrics() for number, arm in enumerate(arms) if arm.run}
    for axes, (key, title) in zip(figure.subplots(2, 4, sharex=True).flat, TRAINING_CURVES.items(), strict=True):
        for number, rows in histories.items():
            if points := [(row["step"], row[key]) for row in rows if row.get(key) is not None]:
                style = {"color": COLOURS[number % len(COLOURS)], "marker": "." if len(points) < 30 else None}
                axes.plot(*zip(*points, strict=True), label=arms[number].name, linewidth=1.2, **style)
        axes.set(title=title, xlabel="step" if axes.get_subplotspec().is_last_row() else "")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _with_legend(figure)


def _with_legend(figure: Any) -> Any:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _render(figure: Any, title: str, save_to: Path | None) -> str:
    for kind in ("pdf", "png") if save_to else ():
        with replacing(Path(str(save_to), f"{re.sub(r'[^A-Za-z0-9.-]+', '_', title)}.{kind}")) as temporary:
            figure.savefig(temporary, format=kind, dpi=200)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
