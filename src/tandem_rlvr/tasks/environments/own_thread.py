"""A thread for the blocking calls of one rollout's environment.

A shared pool would let a slow environment hold up other rollouts, and objects such as SQLite's connections work only
in the thread that made them.
"""

import asyncio
import ctypes
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any


class OwnThread:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._work, daemon=True)  # One that hangs must not keep the process alive.
        self._latest: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._latest and not self._latest.done())

    async def run(self, job: Callable[[], Any]) -> Any:
        if not self._latest:
            self._thread.start()
        self._latest = Future()
        self._jobs.put((self._latest, job))
        return await asyncio.wrap_future(self._latest)

    def end(self) -> None:
        """Let the thread end. If it is still at a job, that is interrupted as soon as it next runs Python code."""
        self._jobs.put(None)
        if self.is_busy:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except (SystemExit, StopIteration) as error:  # In the event loop, one would end it and one would hang.
                    future.set_exception(RuntimeError(f"it raised {error!r}").with_traceback(error.__traceback__))
                except Exception as error:
                    future.set_exception(error)
