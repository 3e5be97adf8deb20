"""Tandem RLVR. The names in `__all__` are the whole of its Python surface; docs/PYTHON.md shows them at work.

Each is imported on first use, so importing the package needs nothing installed and loads neither torch nor vLLM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tandem_rlvr.api.reading import grade, read_metrics, read_problems, read_result, read_rollouts
    from tandem_rlvr.api.team import Team, sample
    from tandem_rlvr.core.errors import MalformedCall, TandemError
    from tandem_rlvr.core.problem import BENCHMARK_COLUMN, Messages, Problem
    from tandem_rlvr.core.responses import Grade, Response
    from tandem_rlvr.core.roles import Frozen, Helper, Trained
    from tandem_rlvr.core.rows import Row
    from tandem_rlvr.core.seeds import derive_seed
    from tandem_rlvr.core.settings import Settings
    from tandem_rlvr.core.thinking import without_thoughts
    from tandem_rlvr.core.writing.generation import Sampling
    from tandem_rlvr.core.writing.own_schedule import Turn
    from tandem_rlvr.core.writing.schedules import Schedule
    from tandem_rlvr.data.sets.twins import near_duplicates
    from tandem_rlvr.sampling.cast import Cast
    from tandem_rlvr.sampling.recipe import Built, BuiltOnDemand, DataSampler, Evaluation, Sample, StepSummary
    from tandem_rlvr.sampling.steps import step_ends
    from tandem_rlvr.tasks.environments.openenv import OpenEnv
    from tandem_rlvr.tasks.math.task import MATH_INSTRUCTION
    from tandem_rlvr.tasks.math.vote import Vote
    from tandem_rlvr.tasks.text import gives_away

_NAMES_BY_MODULE = {
    "api.reading": ("grade", "read_metrics", "read_problems", "read_result", "read_rollouts"),
    "api.team": ("Team", "sample"),
    "core.errors": ("MalformedCall", "TandemError"),
    "core.problem": ("BENCHMARK_COLUMN", "Messages", "Problem"),
    "core.responses": ("Grade", "Response"),
    "core.roles": ("Frozen", "Helper", "Trained"),
    "core.rows": ("Row",),
    "core.seeds": ("derive_seed",),
    "core.settings": ("Settings",),
    "core.thinking": ("without_thoughts",),
    "core.writing.generation": ("Sampling",),
    "core.writing.own_schedule": ("Turn",),
    "core.writing.schedules": ("Schedule",),
    "data.sets.twins": ("near_duplicates",),
    "sampling.cast": ("Cast",),
    "sampling.recipe": ("Built", "BuiltOnDemand", "DataSampler", "Evaluation", "Sample", "StepSummary"),
    "sampling.steps": ("step_ends",),
    "tasks.environments.openenv": ("OpenEnv",),
    "tasks.math.task": ("MATH_INSTRUCTION",),
    "tasks.math.vote": ("Vote",),
    "tasks.text": ("gives_away",),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = [
    "BENCHMARK_COLUMN", "MATH_INSTRUCTION", "Built", "BuiltOnDemand", "Cast", "DataSampler", "Evaluation", "Frozen",
    "Grade", "Helper", "MalformedCall", "Messages", "OpenEnv", "Problem", "Response", "Row", "Sample", "Sampling",
    "Schedule", "Settings", "StepSummary", "TandemError", "Team", "Trained", "Turn", "Vote", "derive_seed",
    "gives_away", "grade", "near_duplicates", "read_metrics", "read_problems", "read_result", "read_rollouts", "sample",
    "step_ends", "without_thoughts",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> "list[str]":
    return __all__
