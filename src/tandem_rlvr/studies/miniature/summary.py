"""The study's table and figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tandem_rlvr.core import statistics
from tandem_rlvr.core.files import replacing
from tandem_rlvr.evaluation import legibility, results
from tandem_rlvr.evaluation.printing import with_interval
from tandem_rlvr.report.figures import COLOURS, STYLE
from tandem_rlvr.studies.miniature import task

# Each with its scale and its format.
MEASURES = {
    "solo pass@1 (%)": (100, ".1f"),
    "handoff pass@1 (%)": (100, ".1f"),
    "junior's cross-entropy (nats)": (1, ".2f"),
    "steps in shorthand (%)": (100, ".1f"),
}
CONTRASTS = (("grpo", "before"), ("tandem", "before"), ("random", "before"), ("tandem", "grpo"))
Scores = Mapping[str, Any]  # for each arm an array of seeds x measures x problems


def write(folders: Mapping[str, Sequence[Path]], out: Path) -> str:
    scores = {arm: np.array([per_problem(folder) for folder in seeds]) for arm, seeds in folders.items()}
    text = table(scores)
    with replacing(out / "summary.md") as temporary:
        temporary.write_text(text)
    with matplotlib.rc_context(STYLE), replacing(out / "figure.png") as temporary:
        _figure(scores).savefig(temporary, format="png", dpi=130)
    return f"{text}\nThis is in {out}/summary.md, beside figure.png and report.html."


def per_problem(folder: Path) -> list[list[float]]:
    solo, handoff = (list(results.read_entries(folder / f"{phase}.json", "gens")) for phase in ("solo", "handoff"))
    surprise = legibility.per_problem(list(results.read_entries(folder / "legibility.json", "per_sample")))
    return [
        [fmean(gen["correct"]) for gen in solo],
        [fmean(gen["correct"]) for gen in handoff],
        [surprise[gen["idx"]][1] / surprise[gen["idx"]][2] for gen in solo],
        [fmean(map(task.shorthand_share, gen["texts"])) for gen in solo],
    ]


def table(scores: Scores) -> str:
    """Intervals resample problems, each averaged over the seeds. The seeds' own spread has its rows."""
    pooled = {arm: values.mean(axis=0) for arm, values in scores.items()}
    rows = [["", *MEASURES], ["---"] * (len(MEASURES) + 1)]

    def add(name: str, values: Any, sign: str = "") -> None:
        cells = zip(values, MEASURES.values(), strict=True)
        rows.append(
            [
                name,
                *(
                    with_interval(*statistics.estimate([[*enumerate(v)]]), scale, sign + form)
                    for v, (scale, form) in cells
                ),
            ]
        )

    for arm, values in pooled.items():
        add(arm, values)
    for arm, other in CONTRASTS:
        add(f"{arm} - {other}", pooled[arm] - pooled[other], "+")
    for arm, values in scores.items():
        if len(values) > 1:
            cells = zip(values.mean(axis=2).T, MEASURES.values(), strict=True)
            rows.append(
                [f"{arm}, by seed", *(", ".join(f"{v * s:{form}}" for v in seeds) for seeds, (s, form) in cells)]
            )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _figure(scores: Scores) -> Any:
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    for column, (axes, (name, (scale, _))) in enumerate(zip(figure.subplots(1, 4), MEASURES.items(), strict=True)):
        for place, (values, colour) in enumerate(zip(scores.values(), ("#999999", *COLOURS), strict=False)):
            seeds = scale * values[:, column].mean(axis=1)
            axes.bar(place, seeds.mean(), color=colour, width=0.7)
            spread = 0.15 * (np.arange(len(seeds)) - (len(seeds) - 1) / 2)
            axes.plot(place + spread, seeds, "o", color="black", markersize=2.5, clip_on=False)
        axes.set(title=name, xticks=range(len(scores)), xticklabels=list(scores), ylim=(0, 100 if scale > 1 else None))
        axes.grid(False, axis="x")
    return figure
