"""Running the cases of some stages, several at a time where the machine has room, and going on after a failure."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tandem_rlvr.core.variables import VARIABLES
from tandem_rlvr.stack import hardware, machine
from tandem_rlvr.studies.smoke import cases
from tandem_rlvr.studies.smoke.cases import CASES, FAILED, OUTCOME_FILE, Case
from tandem_rlvr.studies.smoke.peaks import GIB, Peaks
from tandem_rlvr.studies.smoke.report import end_of_logs

CASE_SECONDS = 1200  # after which a case is taken to hang
CORES, HOST_GIB, GPU_GIB = 4, 16, 10  # that a small case is given on a GPU machine
MOST_AT_ONCE = 4
SMALL_CACHE_MB = 256


@dataclass(frozen=True)
class Outcome:
    case: Case
    has_passed: bool
    began: float
    ended: float
    text: str  # for the report


def run_stages(stages: Sequence[str], folder: Path, show: Callable[[str], None]) -> list[Outcome]:
    """Run every case of these stages, and show each outcome as it comes. `size` has the machine to itself."""
    chosen = [case for case in CASES if case.stage in stages]
    if hardware.device() == "cpu":
        for case in (case for case in chosen if case.needs_gpu):
            show(f"{case.stage}/{case.name}: left out, as it needs a GPU")
        chosen = [case for case in chosen if not case.needs_gpu]
    small = sorted((case for case in chosen if case.stage != "size"), key=lambda case: case.stage != "run")  # longest
    large = [case for case in chosen if case.stage == "size"]
    outcomes, stopping = [], threading.Event()
    for group, at_once in ((small, _cases_at_once()), (large, 1)):
        pool = ThreadPoolExecutor(at_once)
        try:
            for finished in as_completed([pool.submit(_run, case, folder / case.name, stopping) for case in group]):
                outcomes.append(finished.result())
                show(outcomes[-1].text)
        except BaseException:  # such as Ctrl-C
            stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
    return outcomes


def _cases_at_once() -> int:
    gpus = hardware.usable_gpus()
    if not gpus:
        return 1
    free_on_gpu = gpus[0].memory_bytes - gpus[0].used_bytes
    room = len(os.sched_getaffinity(0)) / CORES, machine.free_memory() / GIB / HOST_GIB, free_on_gpu / GIB / GPU_GIB
    return max(1, int(min(MOST_AT_ONCE, *room)))


def _run(case: Case, folder: Path, stopping: threading.Event) -> Outcome:
    folder.mkdir(parents=True)
    (outcome := folder / OUTCOME_FILE).touch()
    began, command = time.monotonic(), [sys.executable, "-P", "-m", cases.__name__, case.name, str(folder)]
    with (folder / "case.log").open("w") as log:
        process = subprocess.Popen(command, env=_environment(case), stdout=log, stderr=log, start_new_session=True)
    with Peaks(process.pid) as peaks:
        while process.poll() is None and time.monotonic() < began + CASE_SECONDS and not stopping.wait(0.2):
            pass
    status = process.poll()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # a run's own processes end with its launcher
    process.wait()
    ended, lines = time.monotonic(), outcome.read_text().splitlines()
    if status != 0 and not any(line.startswith(FAILED) for line in lines):
        cause = f"was stopped after {ended - began:.0f} s" if status is None else f"ended with status {status}"
        lines.append(f"{FAILED}Its process {cause}.")
    lines += end_of_logs(folder) if status != 0 else []
    heading = (
        f"{case.stage}/{case.name}: {'passed' if status == 0 else 'FAILED'} in {ended - began:.0f} s, with {peaks}"
    )
    return Outcome(case, status == 0, began, ended, "\n  ".join([heading, *lines]))


def _environment(case: Case) -> dict[str, str]:
    """Return a case's environment, which has the first usable GPU and none of the user's settings."""
    own = {"TANDEM_DEVICE": hardware.device(), "GPUS": "".join(gpu.index for gpu in hardware.usable_gpus()[:1])}
    own |= {} if case.stage == "size" else {"GPU_CACHE_MB": str(SMALL_CACHE_MB)}
    others = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    return others | own | {"PYTHONUNBUFFERED": "1", **case.variables}
