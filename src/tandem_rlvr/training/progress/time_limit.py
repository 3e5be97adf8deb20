"""A run in a Slurm job that will end: saving out of turn before it does, and not being requeued for ever."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import TrainerSettings
from tandem_rlvr.runs.folder import RunFolder

END_TIME = "SLURM_JOB_END_TIME"  # in seconds since 1970. Slurm sets it from 23.02 on, and our jobs on any version
WARNING_SECONDS = 180  # before the limit, a job stops its run and requeues itself
STEPS_IN_HAND = 2  # the next step may be slower than any so far
SAVE_SECONDS = 300  # an allowance, until the run has timed a save
SAVE_TIMER = "save_to_resume"  # among a step's timings


def seconds_left() -> float:
    """Return the time until the job's limit. It is infinite outside a job, and once the limit has been extended."""
    left = float(os.environ.get(END_TIME) or math.inf) - time.time()
    return left if left > 0 else math.inf


def calls_for_save(schedule: TrainerSettings, step: int, timings: Mapping[str, float], run: RunFolder) -> bool:
    """Say whether a step that is not due a save needs one, as the job may end before the next step could be saved.

    `timings` are the seconds that each part of this step has taken.
    """
    if schedule.save_freq <= 0 or "save_checkpoint" in timings or seconds_left() == math.inf:
        return False
    rows = run.metrics()

    def longest(*timers: str, otherwise: float) -> float:
        return max(
            (row[key] for row in rows for name in timers if (key := f"timing_s/{name}") in row), default=otherwise
        )

    a_step = max(sum(timings.values()), longest("step", otherwise=0))
    a_save = longest("save_checkpoint", SAVE_TIMER, otherwise=SAVE_SECONDS)
    validates = schedule.test_freq > 0 and step % schedule.test_freq == 0
    a_validation = longest("testing", otherwise=math.inf) if validates else 0
    return seconds_left() < a_validation + STEPS_IN_HAND * (a_step + a_save) + WARNING_SECONDS


@contextmanager
def refusing_endless_requeues(run: RunFolder) -> Iterator[None]:
    """Wrap training in this context, so that a job which reached its limit without progress is refused when it is
    requeued.
    """
    marker, job = run.path / ".job_without_progress", os.environ.get("SLURM_JOB_ID", "")
    made_no_progress = marker.exists() and marker.read_text() == job
    marker.unlink(missing_ok=True)
    if made_no_progress:
        raise TandemError(
            "This job has reached its time limit once without saving a step or finishing a validation, and would be "
            "requeued for ever. Submit it with a longer --time, and a SAVE_FREQ above 0."
        )
    progress = run.steps_done(), run.owes_validation()
    try:
        yield
    except TandemError:
        if job and seconds_left() < 2 * WARNING_SECONDS and (run.steps_done(), run.owes_validation()) == progress:
            marker.write_text(job)
        raise
