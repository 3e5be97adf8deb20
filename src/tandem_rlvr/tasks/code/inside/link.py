"""Calls between a suite and the program, over two pipes.

Plain values cross as copies, in JSON. Any other object stays where it is, and the other side gets a `Remote`.
"""

import builtins
import json
from collections import deque
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import FunctionType, ModuleType
from typing import Any, NoReturn

CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque, bytes, bytearray)}
# Each value's type, its parts, and how to build it from them. A datetime is a date too, so it comes first.
VALUES: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "complex": (complex, lambda value: [value.real, value.imag], complex),
    "range": (range, lambda value: [value.start, value.stop, value.step], range),
    "Fraction": (Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "Decimal": (Decimal, lambda value: [str(value)], Decimal),
    "timedelta": (timedelta, lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    **{kind.__name__: (kind, lambda value: [value.isoformat()], kind.fromisoformat) for kind in (datetime, date, time)},
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, keywords: target(*arguments, **keywords),
    "get": getattr,
    "set": setattr,
    "item": lambda target, key: target[key],
    "len": len,
    "iter": iter,
    "next": next,
    "str": str,
}


def from_numpy(value: Any) -> Any:
    if type(value).__module__ != "numpy" or not hasattr(value, "tolist"):
        raise TypeError(type(value).__name__)
    return value.tolist()


class Remote:
    """An object of the other side. It equals nothing but itself."""

    __slots__ = ("_is_true", "_link", "_number")

    def __init__(self, link: "Link", number: int, is_true: bool) -> None:
        for name, value in zip(self.__slots__, (is_true, link, number), strict=True):
            object.__setattr__(self, name, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._link.ask("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__doc__"):  # or it could pose as any protocol
            raise AttributeError(name)
        return self._link.ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.ask("set", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._link.ask("item", self, key)

    def __len__(self) -> int:
        return self._link.ask("len", self)

    def __iter__(self) -> Iterator[Any]:
        return self._link.ask("iter", self)

    def __next__(self) -> Any:
        return self._link.ask("next", self)

    def __str__(self) -> str:
        return self._link.ask("str", self)

    def __bool__(self) -> bool:
        return self._is_true


class Link:
    """The program's end has `names`. The suite's has `lost`, which it calls when the other end is gone or garbled."""

    def __init__(
        self,
        reading: int,
        writing: int,
        names: dict[str, Any] | None = None,
        lost: Callable[[], NoReturn] | None = None,
    ) -> None:
        self._incoming, self._outgoing = open(reading, "rb"), open(writing, "wb")  # noqa: SIM115
        self._names, self._lost = names, lost
        self._lent: dict[int, Any] = {}
        self._borrowed: dict[int, Remote] = {}
        self.raised: BaseException | None = None  # the latest that came from the other side
        self.was_used = False

    def serve(self) -> None:
        while line := self._incoming.readline():
            self._answer(json.loads(line))

    def ask(self, operation: str, *operands: Any) -> Any:
        request = {"ask": operation, "operands": self._encode(list(operands))}
        self.was_used = True
        try:
            self._send(request)
            while "ask" in (reply := json.loads(self._incoming.readline())):
                self._answer(reply)
            for position, after in reply["changed"]:
                _overwrite(operands[1][position], self._decode(after))
            if "result" in reply:
                return self._decode(reply["result"])
            self.raised = error = _exception(reply["raised"], reply["message"], may_stop=operation == "next")
        except Exception:
            if self._lost:
                self._lost()
            raise
        raise error

    def _answer(self, request: dict[str, Any]) -> None:
        operation, operands = request["ask"], self._decode(request["operands"])
        try:
            reply = {"result": self._encode(self._perform(operation, *operands))}
        except MemoryError:
            raise
        except Exception as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            reply = {"raised": kind.__name__, "message": str(error)[:1000]}
        arguments = zip(operands[1], request["operands"][1]["tuple"], strict=True) if operation == "call" else ()
        reply["changed"] = [
            (position, after)
            for position, (argument, before) in enumerate(arguments)
            if isinstance(argument, list | dict | set | bytearray | deque)
            if (after := self._encode(argument)) != before
        ]
        self._send(reply)

    def _perform(self, operation: str, target: Any, *operands: Any) -> Any:
        if self._names is None:
            self._require_harmless(operation, target, *operands)
        elif operation == "name":
            if target not in self._names:
                raise NameError(f"the program defines no {target}")
            return self._names[target]
        return OPERATIONS[operation](target, *operands)

    def _require_harmless(self, operation: str, target: Any, *operands: Any) -> None:
        """The program may use what a suite hands it, but not climb from there to the suite's frames or globals."""
        if operation in ("get", "set"):
            name, is_data = operands[0], not isinstance(target, type | ModuleType | FunctionType)
            is_own = name in getattr(target, "__dict__", ()) or isinstance(getattr(type(target), name, 0), FunctionType)
            if id(target) not in self._lent or not is_data or name.startswith("_") or not is_own:
                raise AttributeError(name)

    def _send(self, message: dict[str, Any]) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()

    def _encode(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):  # JSON writes a subclass as its base
            return value
        if isinstance(value, list):
            return [self._encode(item) for item in value]
        if isinstance(value, dict):
            return {"dict": [[self._encode(key), self._encode(item)] for key, item in value.items()]}
        for name, kind in CONTAINERS.items():
            if isinstance(value, kind):
                return {name: [self._encode(item) for item in value]}
        for name, (kind, parts, _) in VALUES.items():
            if isinstance(value, kind):
                return {name: parts(value)}
        if isinstance(value, Remote):
            return {"yours": value._number}
        if type(value).__module__ == "numpy" and hasattr(value, "tolist") and not isinstance(value, type):
            return self._encode(value.tolist())
        self._lent[id(value)] = value
        return {"mine": [id(value), bool(value)]}

    def _decode(self, data: Any) -> Any:
        if not isinstance(data, dict):
            return [self._decode(item) for item in data] if isinstance(data, list) else data
        ((name, parts),) = data.items()
        if name == "yours":
            return self._lent[parts]
        if name == "mine":
            return self._borrowed.setdefault(parts[0], Remote(self, int(parts[0]), bool(parts[1])))
        if name in VALUES:
            return VALUES[name][2](*parts)
        return (dict if name == "dict" else CONTAINERS[name])(self._decode(list(parts)))


def _overwrite(argument: Any, after: Any) -> None:
    """What a function did to its copy of an argument."""
    if type(after) in (list, dict, set, bytearray, deque) and isinstance(argument, type(after)):
        argument.clear()
        (argument.update if isinstance(after, dict | set) else argument.extend)(after)


def _exception(name: str, message: str, may_stop: bool) -> Exception:
    kind = getattr(builtins, name)
    if not issubclass(kind, Exception):
        raise TypeError(name)
    if kind is StopIteration and not may_stop:  # it would end a suite's `all(map(...))` early, as a pass
        kind = RuntimeError
    return (ValueError if issubclass(kind, UnicodeError) else kind)(str(message))
