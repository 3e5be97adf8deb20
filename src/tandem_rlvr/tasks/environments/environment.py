"""Finding the environment that RL_ENV names, and checking its form. docs/ENVIRONMENTS.md describes the forms."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.imports import imports_hash
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.core.user_code import load_file
from tandem_rlvr.tasks.code import judge
from tandem_rlvr.tasks.environments.openenv import OpenEnv, is_url, server_url
from tandem_rlvr.tasks.environments.python_tool import python
from tandem_rlvr.tasks.environments.tools import Tool
from tandem_rlvr.tasks.own import SCORED_BY_ENVIRONMENT, OwnTask

PYTHON, NONE = "python", "none"  # as values of RL_ENV
# The variable that sets each of an environment's limits, and its key among the `tandem.*` settings.
LIMITS = {
    "max_turns": ("MAX_TURNS", "max_turns"),
    "max_observation": ("MAX_OBSERVATION", "max_observation"),
    "timeout": ("RL_ENV_TIMEOUT", "environment_timeout"),
    "checks_seed": ("RL_ENV_CHECK_SEED", "check_environment_seed"),
}


@dataclass(frozen=True)
class Environment:
    """An environment that has been loaded. It either has `tools`, or scores its rollouts in its own `step`."""

    name: str
    make: Callable[[], Any] = field(compare=False)  # returns the instance that serves one rollout
    sha256: str | None = None  # of the user's file, or for a server of what it answered when it was checked
    imports_sha256: str | None = None
    tools: tuple[Tool, ...] = ()
    action_marks: tuple[str, str] | None = None  # the texts that open and close a move, if it is a part of a turn
    url: str | None = None  # if RL_ENV names a server
    max_turns: int = 16
    max_observation: int | None = None  # tokens; by default a quarter of a response's budget
    timeout: float = 120.0  # seconds
    checks_seed: bool = True
    waits_for_server: bool = True  # A dry run does not.

    def __post_init__(self) -> None:
        for limit in ("max_turns", "max_observation", "timeout"):
            if (value := getattr(self, limit)) is not None and not 0 < value < math.inf:
                raise TandemError(f"{LIMITS[limit][0]}={value:g} must be above 0.")

    def __str__(self) -> str:
        return self.url or self.name

    @property
    def runs_code(self) -> bool:
        return any(tool.function is python for tool in self.tools)

    def task_beside(self, own: OwnTask | None) -> OwnTask | None:
        """Return the task as which problems are read in this environment. `own` is the one that TASK names."""
        if own and not self.tools:
            raise TandemError(f"TASK would have no effect, as the environment {self} gives every reward. Unset it.")
        return own if self.tools else SCORED_BY_ENVIRONMENT

    def posed(self, problem: Problem) -> Problem:
        return problem if self.tools or problem.task == ENVIRONMENT_TASK else SCORED_BY_ENVIRONMENT.posed(problem)

    def seeded(self, *parts: int | str, context_tokens: int | None = None) -> "SeededEnvironment":
        """Return the environment with the seed that these parts name. It has 31 bits, which any library takes."""
        return SeededEnvironment(self, derive_seed("environment", *parts) >> 32, context_tokens)

    def identity(self) -> dict[str, Any]:
        """Return what decides the rollouts in this environment. A server is known by its answers, and may move."""
        rule = {"sandbox": judge.identity()} if self.runs_code else {}
        stated = {name: getattr(self, name) for name in ("sha256", "imports_sha256", "max_turns", "max_observation")}
        return {"name": self.name} | {name: value for name, value in stated.items() if value} | rule


@dataclass(frozen=True)
class SeededEnvironment:
    """An environment with the seed that all of an episode's rollouts give to `reset`."""

    environment: Environment
    seed: int
    context_tokens: int | None = None  # A response's budget is cut to what its prompt leaves of this.


def located(reference: str | None) -> str | None:
    """Return a value of RL_ENV in its full form, with an absolute path, or None if it names no environment."""
    if reference is None or reference in (NONE, PYTHON):
        return PYTHON if reference == PYTHON else None
    if is_url(reference):
        return server_url(reference)
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise TandemError(f"RL_ENV={reference} is none of FILE.py:NAME, python, ws://HOST:PORT and none.")
    return f"{Path(file).expanduser().absolute()}:{name}"


def load_environment(reference: str | None, expected_sha256: str | None = None, **limits: Any) -> Environment | None:
    """Load the environment that a value of RL_ENV names. A limit that is None keeps its default."""
    if not (reference := located(reference)):
        return None
    if reference == PYTHON:
        found = Environment(PYTHON, SimpleNamespace, tools=(Tool.of(python),))
    elif is_url(reference):
        found = Environment("OpenEnv", partial(OpenEnv.at, reference), expected_sha256, url=reference)
    else:
        found = _from_file(reference, expected_sha256)
    return replace(found, **{name: value for name, value in limits.items() if value is not None})


def environment_of(tandem: Any, expected_sha256: str | None = None) -> Environment | None:
    """Load the environment of a run that has these `tandem.*` settings."""
    limits = {name: getattr(tandem, key) for name, (_, key) in LIMITS.items()}
    return load_environment(tandem.environment, expected_sha256, **limits)


def _from_file(reference: str, expected_sha256: str | None) -> Environment:
    path, _, name = reference.rpartition(":")
    file = Path(path)
    module, digest = _loaded_once(file, file.is_file() and file.read_bytes())
    if expected_sha256 not in (None, digest):
        raise TandemError(f"The environment's file {file} has changed since the run was launched.")
    if not hasattr(module, name):
        raise TandemError(f"The environment's file {file} has no {name}.")
    found = getattr(module, name)
    environment = Environment(name, found, digest, imports_hash(file))
    if inspect.isfunction(found) or isinstance(found, list | tuple):
        return replace(environment, make=SimpleNamespace, tools=_tools(name, found))
    if not inspect.isclass(found):
        raise TandemError(
            f"{name} in {file} must be a class, a function or a list of functions. An object will not do, as each "
            "rollout needs one of its own."
        )
    functions = getattr(found, "tools", None)
    _require_method(found, "reset", "problem", "seed", is_needed=functions is None)
    _require_method(found, "close", is_needed=False)
    if functions is None:
        _require_method(found, "step", "text", is_needed=True)
        return replace(environment, action_marks=_action_marks(found))
    if hasattr(found, "step"):
        raise TandemError(f"The environment {name} has both `tools` and `step`, and only one can answer a turn.")
    return replace(environment, tools=_tools(name, functions, found))


@cache
def _loaded_once(file: Path, content: bytes | bool) -> tuple[ModuleType, str]:
    """Run the file, unless this process has run it with the same content. Its first lines may be slow."""
    return load_file(file, "environment")


def _require_method(owner: type, name: str, *arguments: str, is_needed: bool) -> None:
    if not (is_needed or hasattr(owner, name)):
        return
    try:
        inspect.signature(getattr(owner, name)).bind("self", *arguments)
    except (AttributeError, TypeError) as error:
        parameters = ", ".join(("self", *arguments))
        raise TandemError(f"The environment {owner.__name__} needs a method {name}({parameters}).") from error


def _action_marks(owner: type) -> tuple[str, str] | None:
    match marks := getattr(owner, "action_marks", None):
        case None:
            return None
        case [str(opens), str(closes)] if opens:
            return opens, closes
    raise TandemError(f'The action_marks of {owner.__name__} must be two texts, such as ("[", "]"), not {marks!r}.')


def _tools(name: str, functions: Any, owner: type | None = None) -> tuple[Tool, ...]:
    listed = functions if isinstance(functions, list | tuple) else [functions]
    if not listed or not all(map(inspect.isfunction, listed)):
        raise TandemError(f"The tools of {name} must be a list of one or more functions.")
    if len({each.__name__ for each in listed}) < len(listed):
        raise TandemError(f"Two of the tools of {name} have the same name.")
    return tuple(Tool.of(each, is_method=getattr(owner, each.__name__, None) is each) for each in listed)
