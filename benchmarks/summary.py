"""From interleaved timings to ratios."""

import os
from collections.abc import Iterator, Mapping, Sequence
from operator import truediv
from pathlib import Path
from statistics import median
from typing import Any

from tandem_rlvr.core.files import write_json
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.stack import hardware, versions


def interleaved(cases: Sequence[str], repeats: int) -> Iterator[tuple[int, str]]:
    """Every case in every round, in an order that reverses each time so that drift favours none."""
    for repeat in range(repeats):
        yield from ((repeat, case) for case in (cases[::-1] if repeat % 2 else cases))


def write_summary(
    out: Path,
    seconds: Mapping[str, list[float]],
    comparisons: Mapping[str, tuple[str, str]],
    details: dict[str, Any],
    per: Mapping[str, list[float]] | None = None,
) -> None:
    """A ratio is the median over rounds of a case's time over its baseline's in the same round.

    For a case that `per` has, that is its time for each of those units.
    """
    costs = dict(seconds) | {case: list(map(truediv, seconds[case], units)) for case, units in (per or {}).items()}
    rounds = {
        name: [ours / theirs for ours, theirs in zip(costs[case], costs[baseline], strict=True)]
        for name, (case, baseline) in comparisons.items()
    }
    write_json(
        out,
        {
            "ratios": {name: median(ratios) for name, ratios in rounds.items()},
            "ratio_ranges": {name: [min(ratios), max(ratios)] for name, ratios in rounds.items()},
            "median_seconds": {case: median(times) for case, times in seconds.items()},
            "seconds": seconds,
            **details,
            "hardware": [gpu.name for gpu in hardware.usable_gpus()] or [f"{len(os.sched_getaffinity(0))} CPU cores"],
            "versions": versions.versions(),
        },
    )
    print_table([[name, f"{median(r):.2f}", f"({min(r):.2f} to {max(r):.2f})"] for name, r in rounds.items()])
    print(f"Wrote {out}")
