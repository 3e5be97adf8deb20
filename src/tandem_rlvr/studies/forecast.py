"""What a study's dry runs found, arm by arm, and what the runs that are still to do will need together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import printable
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.stack import machine

GIB = 1 << 30


@dataclass(frozen=True)
class ArmForecast:
    arm: str
    runs_left: int
    training: dict[str, Any] | None  # what `tandem train --dry-run --json` prints; None for a model as it is
    evaluation_hours: float | None  # of one run; None if there is no estimate

    @property
    def training_hours(self) -> float | None:
        return self.training["gpu_hours"] if self.training else 0.0

    def need_gib(self, what: str) -> float:
        return self.training["needs_gib"][what] if self.training else 0.0


def print_forecast(arms: Sequence[ArmForecast], folder: Path) -> None:
    def hours(value: float | None) -> str:
        return "no estimate" if value is None else f"{value:.1f}"

    header = ["arm", "runs left", "GPUs", "host GiB", "disk GiB", "GPU-hours to train", "to evaluate"]
    rows = [
        [
            *(each.arm, str(each.runs_left), str(each.training["gpus_per_node"]) if each.training else ""),
            *(f"{each.need_gib(what):.0f}" for what in ("host memory", "disk")),
            *map(hours, (each.training_hours, each.evaluation_hours)),
        ]
        for each in arms
    ]
    print("For each run:")
    print_table([header, *rows])
    parts = [(each.runs_left, part) for each in arms for part in (each.training_hours, each.evaluation_hours)]
    total = sum(runs * part for runs, part in parts if part)
    left_out = ", besides what has no estimate" if any(runs and part is None for runs, part in parts) else ""
    disk = sum(each.runs_left * each.need_gib("disk") for each in arms)
    free = machine.free_disk(folder) / GIB
    if total:
        print(f"In all: {total:.0f} GPU-hours{left_out} (for H100s, if every rollout is of the greatest length).")
    print(f"The runs need up to {disk:.0f} GiB of disk, and {free:.0f} are free{': DOES NOT FIT' * (disk > free)}.")
    trained = [(each.arm, each.training) for each in arms if each.training]
    remarks = [remark for _, training in trained for remark in training["remarks"]]
    shortfalls = [f"{arm}: {line}" for arm, training in trained for line in training["gpu_shortfalls"]]
    for line in dict.fromkeys([*remarks, *shortfalls]):
        print(printable(line))
