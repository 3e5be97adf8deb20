"""The time from a launch of the default run to the start of its first step, beside another checkout's."""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import RunFolder

LAUNCHER = "train/tandem_grpo.sh"


def bench_startup(other: Path, repeats: int, out: Path) -> None:
    checkouts, seconds = {"this": CHECKOUT, "other": other}, defaultdict(list)
    for checkout in checkouts.values():
        if not (checkout / LAUNCHER).is_file():
            raise TandemError(f"{checkout} is no checkout of this project: it has no {LAUNCHER}.")
    warm_up = [(-1, case) for case in checkouts]  # a first launch installs, downloads and fills caches
    for repeat, case in [*warm_up, *interleaved(list(checkouts), repeats)]:
        elapsed = _seconds_to_first_step(checkouts[case])
        print(f"{case}: {elapsed:.1f} s" + (" (warm-up)" if repeat < 0 else ""), flush=True)
        if repeat >= 0:
            seconds[case].append(elapsed)
    write_summary(out, seconds, {"startup_vs_other": ("this", "other")}, {})


def _seconds_to_first_step(checkout: Path) -> float:
    with tempfile.TemporaryDirectory(prefix="tandem-bench-") as folder:
        run, began = RunFolder(Path(folder)), time.time()
        variables = {"CKPT_DIR": folder, "TOTAL_STEPS": "1", "TEST_FREQ": "0", "SAVE_FREQ": "0", "TANDEM_ENV_BIN": ""}
        result = subprocess.run(
            ["bash", checkout / LAUNCHER], env=os.environ | variables, capture_output=True, text=True
        )
        if result.returncode:
            raise TandemError(f"The launcher of {checkout} failed:\n{result.stderr[-2000:]}")
        return run.metrics_file.stat().st_mtime - began - run.metrics()[0]["timing_s/step"]
