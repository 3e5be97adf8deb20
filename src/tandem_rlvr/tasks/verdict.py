"""A task's verdict on a response."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tandem_rlvr.core.responses import Grade


@dataclass(frozen=True)
class Verdict:
    correct: bool
    status: str = "graded"  # docs/TASKS.md lists each task's
    detail: str = ""
    parts: Mapping[str, float] = field(default_factory=dict)  # what is logged beside correctness
    score: float | None = None  # the reward, if it is not simply 1 for a right answer and 0 for a wrong one


def grade_of(verdict: Verdict) -> Grade:
    """Return the grade that a verdict earns when correctness is the reward."""
    failed = verdict.status in ("timeout", "error")
    reward = float(verdict.correct) if verdict.score is None else verdict.score
    return Grade(reward, verdict.correct, verdict.status, verdict.parts, failed, verdict.detail)
