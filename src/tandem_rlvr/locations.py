"""Where the project's own files, and by default its data and runs, are."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def checkpoint_root() -> Path:
    return _folder("CKPT_ROOT", "checkpoints")


def data_root() -> Path:
    return _folder("DATA_ROOT", "data")


def results_root() -> Path:
    return _folder("RESULTS_ROOT", "results")


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or CHECKOUT / default).expanduser().absolute()
