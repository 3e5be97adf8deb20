"""One instance of an environment, which serves one rollout. Every call of it is bounded in time, and checked."""

import asyncio
import inspect
import json
import math
import numbers
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tandem_rlvr.core.errors import EnvironmentFault, MalformedCall, TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.tasks.environments.calls import CallFormat
from tandem_rlvr.tasks.environments.environment import Environment
from tandem_rlvr.tasks.environments.openenv import OpenEnv
from tandem_rlvr.tasks.environments.own_thread import OwnThread

MOST_OPENING_CHARACTERS = 1 << 22
CLOSING_SECONDS = 10  # that a process which is about to end gives its sessions
_open: dict["Session", asyncio.Task[Any]] = {}  # this process's sessions, each with the task that it serves


@dataclass(frozen=True)
class Reply:
    """An environment's answer to one move, or to one call of a tool."""

    observation: str
    reward: float = 0.0
    done: bool = False
    malformed: bool = False


class Session:
    def __init__(self, environment: Environment, problem: Problem) -> None:
        self._environment, self._problem = environment, problem
        self._instance: Any = None
        self._thread = OwnThread()
        # The sandbox bounds a program itself, and the time that a program queues for a core is no hang.
        self._timeout = None if environment.runs_code else environment.timeout
        self.opening = ""

    async def begin(self, seed: int) -> None:
        self._instance = await self._call("its constructor", self._environment.make)
        if isinstance(self._instance, OpenEnv):  # Likewise, a client's wait for its turn on a server is no hang.
            self._instance.timeout, self._timeout = self._environment.timeout, None
            self._instance.waits_for_server = self._environment.waits_for_server
        if not hasattr(self._instance, "reset"):
            return
        opening = await self._call("reset", partial(self._instance.reset, self._problem, seed))
        if not isinstance(opening, str | None):
            raise self._wrong("reset", opening, "text or None")
        if len(opening or "") > MOST_OPENING_CHARACTERS:
            raise self._wrong("reset", f"{len(opening or ''):,} characters", "text that fits into a prompt")
        self.opening = _encodable(opening or "")

    async def step(self, text: str) -> Reply:
        try:
            result = await self._call("step", partial(self._instance.step, text))
        except MalformedCall as error:
            return Reply(_encodable(f"Error: {error}"), malformed=True)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise self._wrong("step", result, "(observation, reward, done)")
        observation, reward, done = result
        if not (isinstance(done, numbers.Integral | np.bool_) and done in (0, 1)):
            raise self._wrong("step", done, "True or False for `done`")
        if not (isinstance(reward, numbers.Real | np.bool_) and math.isfinite(reward)):
            raise self._wrong("step", reward, "a finite number for the reward")
        if not (isinstance(observation, str) or (observation is None and done)):
            raise self._wrong("step", observation, "text for the observation")
        return Reply(_encodable(observation or ""), float(reward), bool(done))

    async def call_tool(self, text: str, call_format: CallFormat) -> Reply:
        tools = {tool.name: tool for tool in self._environment.tools}
        try:
            name, arguments = await call_format.read(text, self._environment.tools)
            if name not in tools:
                raise MalformedCall(f"There is no tool {name[:60]!r}. The tools are {', '.join(tools)}.")
            result = await self._call(name, tools[name].bound(self._instance, arguments))
        except MalformedCall as error:
            return Reply(_encodable(f"Error: {error}"), malformed=True)
        with blaming(self._about(f"returned from {name} what cannot be written as JSON")):
            shown = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=_plain)
        return Reply(_encodable(shown))

    async def close(self) -> None:
        """Close the instance. If the rollout is cancelled meanwhile, that takes effect only afterwards."""
        closing, cancellation = asyncio.create_task(self._close()), None
        while not closing.done():
            try:
                await asyncio.wait([closing])
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation from closing.exception()
        closing.result()

    async def _close(self) -> None:
        try:
            if self._thread.is_busy:  # The rollout was cancelled during a call, which may yet end in time.
                with suppress(EnvironmentFault):
                    await self._call("close", lambda: None)
            if hasattr(self._instance, "close"):
                await self._call("close", self._instance.close)
        finally:
            self._thread.end()

    async def _call(self, name: str, function: Callable[[], Any]) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                with blaming(self._about(f"failed in {name}"), EnvironmentFault):
                    result = function() if inspect.iscoroutinefunction(function) else await self._thread.run(function)
                    return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            self._thread.end()
            self._thread = OwnThread()  # for `close`
            hang = self._about(f"did not return from {name} within RL_ENV_TIMEOUT={self._timeout:g} seconds")
            raise EnvironmentFault(f"{hang}.") from None

    def _about(self, event: str) -> str:
        return f"On {self._problem.id}, the environment {self._environment} {event}"

    def _wrong(self, method: str, value: object, needed: str) -> TandemError:
        """Return the error for a value of a wrong type. That is a fault in the code, so it ends the run at once."""
        shown = repr(value[:60] if isinstance(value, str | bytes) else value)[:80]
        return TandemError(self._about(f"returned {shown} from {method}, where {needed} is needed."))


@asynccontextmanager
async def session_for(environment: Environment, problem: Problem, seed: int) -> AsyncIterator[Session]:
    """Make an instance and reset it. It is closed however the block ends."""
    session, task = Session(environment, problem), asyncio.current_task()
    assert task
    _open[session] = task
    try:
        await session.begin(seed)
        yield session
    except BaseException:
        with suppress(TandemError):  # The first fault is the one to report.
            await session.close()
        raise
    else:
        await session.close()
    finally:
        del _open[session]


def close_open_sessions() -> None:
    """Cancel all rollouts that are in an environment, from another thread, and wait a while for them to close."""
    for task in list(_open.values()):
        task.get_loop().call_soon_threadsafe(task.cancel)
    deadline = time.monotonic() + CLOSING_SECONDS
    while _open and time.monotonic() < deadline:
        time.sleep(0.05)


def _encodable(text: str) -> str:
    """Replace the lone surrogates that JSON and file names can hold, since no tokenizer takes them."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
