"""The time that the miniature study takes, beside another checkout's."""

import hashlib
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import CHECKOUT, data_root

TANDEM = ".venv/bin/tandem"


def bench_study(other: Path, seeds: Sequence[int], repeats: int, out: Path) -> None:
    """Time the whole study in both checkouts, and count the checkpoints whose weights are the same in both."""
    checkouts, seconds, weights = {"this": CHECKOUT, "other": other}, defaultdict(list), {}
    for checkout in checkouts.values():
        if not (checkout / TANDEM).is_file():
            raise TandemError(f"{checkout} has no {TANDEM}. Run `bash env/install.sh` in a clone of this project.")
    with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
        _tandem(CHECKOUT, "study", "studies/miniature.yaml", "--dry-run", "--out", folder)  # It teaches the models.
    for _, case in interleaved(list(checkouts), repeats):
        with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
            began = time.perf_counter()
            _tandem(checkouts[case], "miniature", "--out", folder, "--seeds", *map(str, seeds))
            seconds[case].append(time.perf_counter() - began)
            files = Path(folder).glob("runs/*/hf/*/*.safetensors")
            weights[case] = {(file.relative_to(folder), hashlib.sha256(file.read_bytes()).digest()) for file in files}
        print(f"{case}: {seconds[case][-1]:.0f} s", flush=True)
    details = {"checkpoints": len(weights["this"]), "same_checkpoints": len(weights["this"] & weights["other"])}
    write_summary(out, seconds, {"study_vs_other": ("this", "other")}, details)


def _tandem(checkout: Path, *arguments: str) -> None:
    variables = os.environ | {"DATA_ROOT": str(data_root()), "TANDEM_ENV_BIN": ""}  # Both find the same models.
    ended = subprocess.run([checkout / TANDEM, *arguments], cwd=checkout, env=variables, capture_output=True, text=True)
    if ended.returncode:
        raise TandemError(f"The study failed in {checkout}:\n{ended.stderr[-2000:]}")
