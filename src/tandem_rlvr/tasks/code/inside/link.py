"""Calls between a suite and the program, over two pipes. Either side may call back while it is being called."""

import gc
import json
from _thread import RLock
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, NoReturn

from .exchange import Exchange
from .operations import OF_THE_PROGRAM_ALONE, OPERATIONS, require_harmless
from .surroundings import Surroundings, applied


def _without_collecting(function: Callable[[Any], Any], argument: Any) -> Any:
    """Call the function with the garbage collector off, which would otherwise rescan a large message's many small
    lists.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return function(argument)
    finally:
        if was_enabled:
            gc.enable()


class Link:
    """One end of the connection between a suite and the program.

    The program's end has `names`. The suite's end has `lost`, which it calls when the other end is gone or sends
    nonsense.
    """

    def __init__(
        self,
        reading: int,
        writing: int,
        setup_classes: Mapping[str, type],
        names: dict[str, Any] | None = None,
        lost: Callable[[], NoReturn] | None = None,
    ) -> None:
        self._incoming, self._outgoing = open(reading, "rb"), open(writing, "wb")  # noqa: SIM115
        self._names, self._lost, self._one_thread = names or {}, lost, RLock()
        self.is_suite = lost is not None
        self._surroundings = Surroundings() if self.is_suite else None
        self.exchange = Exchange(self, setup_classes)
        self.raised: BaseException | None = None  # the latest that came from the other side
        self.was_used = False
        self.classes_under_test: list[type] = []  # the entry points that are classes
        self.shown_a_value: set[int] = set()  # the ids of results that may have been made to fit an expected value
        self.lines_before_asserts: set[int] = set()  # those of `with` blocks that hold an assert

    def is_under_test(self, kind: type) -> bool:
        return not self.is_suite or any(each in self.classes_under_test for each in kind.__mro__)

    def may_swallow(self, traceback: TracebackType | None) -> bool:
        return traceback is None or traceback.tb_lineno not in self.lines_before_asserts

    def serve(self) -> None:
        while line := self._incoming.readline():
            self._answer(_without_collecting(json.loads, line))

    def ask(self, operation: str, *operands: Any) -> Any:
        with self._one_thread:
            request = _without_collecting(
                self.exchange.message, [self._surroundings.changes() if self._surroundings else (), *operands]
            )
            self.was_used = True
            try:
                self._send(request | {"ask": operation})
                while "ask" in (reply := _without_collecting(json.loads, self._incoming.readline())):
                    self._answer(reply)
                (outcome,) = _without_collecting(self.exchange.body_of, reply)
                if not reply["raised"]:
                    return outcome if reply["argument"] is None else operands[1][reply["argument"]]
                if not isinstance(outcome, Exception):
                    raise TypeError("only an Exception can be raised from the other side")
            except Exception:
                if self._lost:
                    self._lost()
                raise
        may_stop = operands[1:] == ("__next__",) or operation == "send"
        if isinstance(outcome, StopIteration) and not may_stop:  # it would end `all(map(...))` early, as a pass
            outcome = RuntimeError(*outcome.args)
        self.raised = outcome
        raise outcome

    def _answer(self, request: dict[str, Any]) -> None:
        body = _without_collecting(self.exchange.body_of, request)
        try:
            outcome, raised = self._perform(request["ask"], *body), False
        except MemoryError:
            raise
        except Exception as error:
            outcome, raised = error.with_traceback(None), True
        # A copy of a tuple or a text that comes back as it was given would no longer be that very object.
        is_copied = request["ask"] == "call" and type(outcome) in (tuple, str, frozenset, bytes)
        place = next((n for n, each in enumerate(body[2]) if each is outcome), None) if is_copied else None
        body[:] = [outcome]
        del outcome  # or it would stay shared
        self._send(_without_collecting(self.exchange.message, body) | {"raised": raised, "argument": place})

    def _perform(self, operation: str, changes: Any, target: Any, *operands: Any) -> Any:
        if self.is_suite:
            if id(target) not in self.exchange.handed_over:
                raise AttributeError("the tests have not handed this object to the program")
            require_harmless(operation, target, *operands)
            return OPERATIONS[operation](target, *operands)
        perform = self._named if operation == "name" else OPERATIONS.get(operation) or OF_THE_PROGRAM_ALONE[operation]
        if not changes:
            return perform(target, *operands)
        with applied(changes):
            return perform(target, *operands)

    def _named(self, name: str) -> Any:
        if name not in self._names:
            raise NameError(f"the program defines no {name}")
        return self._names[name]

    def _send(self, message: dict[str, Any]) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()
