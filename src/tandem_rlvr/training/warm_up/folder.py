"""What a warm-up is asked to do, and the folder that it does it in."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WarmUpSettings:
    """How long and how fast a warm-up learns."""

    steps: int = 800
    batch: int = 64
    lr: float = 5e-6
    max_length: int = 4096
    seed: int = 0


@dataclass(frozen=True)
class WarmUpFolder:
    path: Path

    @property
    def description(self) -> Path:
        return self.path / "warm_up.json"

    @property
    def demonstrations(self) -> Path:
        return self.path / "demonstrations.parquet"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def state(self) -> Path:
        """The folder of verl's checkpoints, which is removed once the model is written."""
        return self.path / "state"

    @property
    def model(self) -> Path:
        return self.path / "hf"
