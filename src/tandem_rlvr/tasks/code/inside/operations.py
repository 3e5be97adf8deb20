"""The operations that one process carries out on its own objects, when the other process asks for them."""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from io import BytesIO, StringIO
from numbers import Number
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from .stand_ins import SPECIAL_METHODS


def _special(target: Any, name: str, *operands: Any) -> Any:
    if name not in SPECIAL_METHODS:
        raise AttributeError(name)
    return getattr(type(target), name)(target, *operands)


def _state(target: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(target)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _decide(target: Any, name: str, other: Any) -> Any:
    """Compare two objects, or look for one in the other.

    A yes that the program would give to anything counts as a no.
    """
    verdict = _special(target, name, other)
    if verdict is NotImplemented or not verdict or name == "__ne__":
        return verdict if verdict is NotImplemented else bool(verdict)
    for left, right in _spoilt_pairs(target, other):
        try:
            if (found := _special(left, name, right)) is NotImplemented or not found:
                return True
        except Exception:
            return True
    return False


def _spoilt_pairs(target: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the pair with one attribute of the target spoilt at a time, or if it has none with a stranger."""
    try:
        state, _ = _state(target), object.__new__(type(target))
    except TypeError:  # its state is in a built-in base
        state = {}
    for spoilt in state:
        twin = object.__new__(type(target))
        for name, value in (state | {spoilt: object()}).items():
            object.__setattr__(twin, name, value)
        yield twin, other
    if not state:
        yield target, object()


def _value(target: Any, kind: type) -> Any:
    """Return the plain value of this kind that the object stands for, or None if that is not clear."""
    parts = list(_state(target).values())
    is_number = issubclass(kind, Number)
    if is_number and hasattr(target, "__float__"):
        return float(target)
    if len(alike := [part for part in parts if isinstance(part, Number if is_number else kind)]) == 1:
        return alike[0]
    with suppress(TypeError, ValueError):
        return None if is_number else kind(target if kind is str or hasattr(target, "__iter__") else parts)
    return None


@cache
def _event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, keywords: target(*arguments, **dict(keywords)),
    "get": getattr,
    "set": setattr,
    "item": operator.getitem,
    "special": _special,
    "send": GeneratorType.send,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "await": lambda coroutine: _event_loop().run_until_complete(coroutine),
}
OF_THE_PROGRAM_ALONE: dict[str, Callable[..., Any]] = {"delete": delattr, "decide": _decide, "value": _value}


def require_harmless(operation: str, target: Any, *operands: Any) -> None:
    """Raise AttributeError if the program tries to reach the suite's frames or globals through an object that it was
    given.
    """
    if operation in ("get", "set"):
        name, is_data = operands[0], not isinstance(target, type | ModuleType | FunctionType)
        if operation == "get" and name in ("__name__", "__qualname__", "__doc__"):  # as functools.wraps copies them
            return
        defined = getattr(type(target), name, None)
        is_own = name in getattr(target, "__dict__", ()) or isinstance(defined, FunctionType | property)
        is_own = is_own or type(target) in (StringIO, BytesIO) or type(target).__module__ == "unittest.mock"
        if not is_data or name.startswith("_") or not is_own:
            raise AttributeError(name)
