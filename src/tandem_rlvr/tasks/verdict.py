"""What a task's verifier says of a response."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Verdict:
    correct: bool
    status: str = "graded"  # docs/TASKS.md lists each task's
    detail: str = ""
    parts: Mapping[str, float] = field(default_factory=dict)  # what is logged beside correctness
