"""Tandem RLVR. The names in `__all__` are the whole of its Python surface; docs/PYTHON.md shows them at work.

Each is imported on first use, so importing the package needs nothing installed and loads neither torch nor vLLM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tandem_rlvr.api import grade, read_metrics, read_problems, read_result, read_rollouts, sample
    from tandem_rlvr.core.errors import TandemError
    from tandem_rlvr.core.problem import Problem
    from tandem_rlvr.core.recipe import Cast, Frozen, Helper, Row, Trained
    from tandem_rlvr.core.responses import Grade, Response
    from tandem_rlvr.core.settings import Settings
    from tandem_rlvr.core.workshop import Workshop
    from tandem_rlvr.core.writing.own_schedule import Turn
    from tandem_rlvr.core.writing.schedules import Schedule
    from tandem_rlvr.tasks.math.vote import Vote

__all__ = [
    "Cast", "Frozen", "Grade", "Helper", "Problem", "Response", "Row", "Schedule", "Settings", "TandemError",
    "Trained", "Turn", "Vote", "Workshop", "grade", "read_metrics", "read_problems", "read_result", "read_rollouts",
    "sample",
]  # fmt: skip
_CLASS_HOMES = {
    "TandemError": "core.errors",
    "Problem": "core.problem",
    "Schedule": "core.writing.schedules",
    "Turn": "core.writing.own_schedule",
    "Settings": "core.settings",
    "Workshop": "core.workshop",
    "Vote": "tasks.math.vote",
    **dict.fromkeys(("Cast", "Frozen", "Helper", "Row", "Trained"), "core.recipe"),
    **dict.fromkeys(("Grade", "Response"), "core.responses"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_CLASS_HOMES.get(name, 'api')}"), name)


def __dir__() -> "list[str]":
    return __all__
