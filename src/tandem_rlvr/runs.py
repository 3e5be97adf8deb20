"""A run folder. A step counts as saved only once everything about it is on disk; a restart rewinds to such a step."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.files import json_line, read_journal, read_json, write_json, write_jsonl

FORMAT_VERSION = 1
SCORE_PREFIX = "val-core/macro_avg/acc/pass@"


def validation_score(row: dict[str, Any]) -> tuple[str, float] | None:
    """The metric that chooses the checkpoint, and its value: pass@4, or with fewer samples the largest k."""
    return next(((key, row[key]) for k in (4, 2, 1) if (key := f"{SCORE_PREFIX}{k}") in row), None)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def latest(cls, root: Path) -> "RunFolder | None":
        """The run that trained last, among those with a validated save."""
        runs = [cls(best.parent) for best in root.glob("*/best.json")]
        return max(runs, key=lambda run: run.metrics_file.stat().st_mtime, default=None)

    @property
    def description_file(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log_file(self) -> Path:
        return self.path / "train.log"

    def rollouts_file(self, step: int) -> Path:
        return self.path / f"rollouts/step_{step}.jsonl"

    def weights(self, step: int) -> Path:
        return self.path / f"hf/global_step_{step}"

    def resume_state(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    def unfinished_weights(self, step: int) -> Path:
        """Where verl leaves them, until `commit_save`."""
        return self.resume_state(step) / "actor/huggingface"

    def description(self) -> dict[str, Any]:
        description = read_json(self.description_file)
        if description.get("format_version") != FORMAT_VERSION:
            raise TandemError(f"{self.description_file} is in a format that this release does not know. Upgrade.")
        return description

    def metrics(self) -> list[dict[str, Any]]:
        return list(read_journal(self.metrics_file))

    def best_step(self) -> int | None:
        best = self.path / "best.json"
        return read_json(best)["step"] if best.exists() else None

    def saved_steps(self) -> list[int]:
        return sorted(_step_of(marker.parent) for marker in self.path.glob("global_step_*/complete"))

    def append_metrics(self, row: dict[str, Any]) -> None:
        with self.metrics_file.open("a") as lines:
            lines.write(json_line(row))
            lines.flush()
            os.fsync(lines.fileno())

    def commit_save(self, step: int, keep: int | None) -> None:
        """Call once the step's metrics are written. Older resume states go only after the new one is whole."""
        state = self.resume_state(step)
        self.weights(step).parent.mkdir(exist_ok=True)
        self.unfinished_weights(step).rename(self.weights(step))
        (state / "complete").touch()
        self._name_best()
        for old in self.saved_steps()[:-keep] if keep else ():
            (self.resume_state(old) / "complete").unlink()
            shutil.rmtree(self.resume_state(old))

    def rewind(self) -> int:
        """Remove what followed the last whole save, since it will be done again, and return that save's step."""
        saved = self.saved_steps()
        last = max(saved, default=0)
        later = [folder for folder in self.path.glob("hf/global_step_*") if _step_of(folder) > last]
        if any(not self.resume_state(_step_of(folder)).exists() for folder in later):
            raise TandemError(
                f"{self.path} has weights after step {last} but no state to resume them from, and training would "
                "overwrite them. Set another EXP_NAME."
            )
        for folder in later:
            shutil.rmtree(folder.rename(self.resume_state(_step_of(folder)) / "unfinished"))
        for folder in self.path.glob("global_step_*"):
            if _step_of(folder) not in saved:
                shutil.rmtree(folder)
        for file in self.path.glob("rollouts/step_*.jsonl"):
            if _step_of(file) > last:
                file.unlink()
        write_jsonl(self.metrics_file, [row for row in self.metrics() if last and row["step"] <= last])
        self._name_best()
        return last

    def _name_best(self) -> None:
        """The highest score wins; then the higher pass@1; then the earlier step."""
        ranked = [
            ((score[1], row[f"{SCORE_PREFIX}1"], -row["step"]), row["step"], score)
            for row in self.metrics()
            if (score := validation_score(row)) and self.weights(row["step"]).exists()
        ]
        if ranked:
            _, step, (metric, value) = max(ranked)
            best = {"step": step, "value": value, "path": str(self.weights(step)), "metric": metric}
            write_json(self.path / "best.json", best)


def _step_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])
