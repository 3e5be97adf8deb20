"""Stand-ins for the classes and objects of the other process.

A stand-in's class is a real class with the other one's name and bases, so `isinstance` and `except` work as usual.
What the suite does to a stand-in is passed on to its object, except where the program could then decide an assert by
agreeing with whatever it is shown.
"""

import operator
from abc import ABCMeta
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .values import PLAIN, is_numpy

if TYPE_CHECKING:
    from .link import Link

COMPARISONS = frozenset(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
SCALINGS = frozenset(f"__{side}{name}__" for name in ("mul", "matmul", "pow") for side in ("", "r", "i"))
# A suite measures how far a result is from the expected one with these, as in `abs(f(x) - 2) < 1e-6`.
DISTANCES = frozenset(
    f"__{side}{name}__"
    for name in ("add", "sub", "truediv", "floordiv", "mod", "divmod", "and", "or", "xor", "lshift", "rshift")
    for side in ("", "r", "i")
)
SIZES = frozenset(f"__{name}__" for name in ("abs", "round", "int", "float", "complex", "index", "bool", "len", "iter"))
OTHERS = frozenset(
    f"__{name}__"
    for names in ("call getitem setitem delitem missing next reversed", "neg pos invert repr str format bytes")
    for name in names.split()
)
SPECIAL_METHODS = COMPARISONS | SCALINGS | DISTANCES | SIZES | OTHERS | {"__contains__", "__enter__", "__exit__"}
READABLE = frozenset({"__name__", "__qualname__", "__wrapped__", "__annotations__", "__members__", "__cause__"})


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class StandInClass(ABCMeta):
    """The metaclass of stand-ins. It forwards what is done to a stand-in's class itself, such as calling it."""

    _link_: "Link"

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        return cls._link_.ask("call", cls, arguments, tuple(keywords.items()))

    def __getattr__(cls, name: str) -> Any:
        if name == "_link_" or (_is_special(name) and name not in READABLE):
            raise AttributeError(name)
        return cls._link_.ask("get", cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        if name.startswith(("__", "_abc_")):
            super().__setattr__(name, value)
        else:
            cls._link_.ask("set", cls, name, value)

    def __iter__(cls) -> Any:  # as an Enum allows
        return cls._link_.ask("special", cls, "__iter__")

    def __len__(cls) -> int:
        return cls._link_.ask("special", cls, "__len__")

    def __getitem__(cls, key: Any) -> Any:
        return cls._link_.ask("item", cls, key)

    def __bool__(cls) -> bool:
        return True


class StandIn(metaclass=StandInClass):
    _link_: "Link"

    def __getattr__(self, name: str) -> Any:
        if _is_special(name) and name not in READABLE:  # or it could pose as any protocol
            raise AttributeError(name)
        return self._link_.ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_special(name):  # such as an exception's traceback
            object.__setattr__(self, name, value)
        else:
            self._link_.ask("set", self, name, value)

    def __delattr__(self, name: str) -> None:
        self._link_.ask("delete", self, name)

    def __copy__(self) -> Any:
        return self._link_.ask("copy", self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._link_.ask("deepcopy", self)


def class_for(link: "Link", name: str, bases: tuple[type, ...], own_names: list[str]) -> type:
    """Build the stand-in for a class. `own_names` are what that class itself defines."""
    namespace: dict[str, Any] = {"_link_": link, "__hash__": _hash, "__doc__": _Forwarded("__doc__")}
    namespace["__dict__"] = property(lambda self: link.ask("get", self, "__dict__"))
    for own in own_names:
        if own in SPECIAL_METHODS:
            namespace[own] = _special_method(own)
        elif not own.startswith("_") and any(own in vars(each) for base in bases for each in base.__mro__):
            namespace[own] = _Forwarded(own)
    built = StandInClass(name, bases, namespace)
    built.__abstractmethods__ = frozenset()
    return built


class _Forwarded:
    """Forwards an attribute that a base class has too.

    A built-in type's method is forwarded only in a class under test.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any) -> Any:
        link = owner._link_
        found = link.ask("get", owner if instance is None else instance, self._name)
        if callable(found) and isinstance(instance, PLAIN) and not link.is_under_test(owner):
            return getattr(super(StandIn, instance), self._name, found)
        return found


def _hash(self: Any) -> int:
    if isinstance(self, PLAIN):
        return _as_base(self, "__hash__", ())
    if (found := self._link_.exchange.hashes[id(self)]) is None:
        raise TypeError(f"unhashable type: {type(self).__name__!r}")
    return found


def _special_method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *operands: Any, **keywords: Any) -> Any:
        link: Link = self._link_
        if name == "__call__":
            return link.ask("call", self, operands, tuple(keywords.items()))
        if link.exchange.is_decoding:  # a set or a dict is being rebuilt, whose keys were distinct over there
            return _as_base(self, name, operands)
        if not link.is_suite:
            return link.ask("special", self, name, *operands)
        if name in COMPARISONS:
            return _compare(link, self, name, *operands)
        if name in DISTANCES or name in SCALINGS:
            return _calculate(link, self, name, operands)
        if name == "__contains__":
            return _contains(link, self, *operands)
        if name == "__exit__":
            return _leave(link, self, *operands)
        if name in SIZES and id(self) in link.shown_a_value:
            raise TypeError(f"the size of a {type(self).__name__} that was calculated from a plain value is not taken")
        return link.ask("special", self, name, *operands)

    return method


def _as_base(self: Any, name: str, operands: tuple[Any, ...]) -> Any:
    method = getattr(super(StandIn, self), name, None)
    return method(*operands) if method else NotImplemented


def _compare(link: "Link", self: Any, name: str, other: Any) -> Any:
    """Compare a stand-in with another object.

    Against a plain value, the program must first state a value of its own.
    """
    if isinstance(self, PLAIN) and not (isinstance(other, StandIn) and link.is_under_test(type(self))):
        return _as_base(self, name, (other,))
    if id(self) in link.shown_a_value and not isinstance(other, StandIn):
        return NotImplemented
    if isinstance(other, PLAIN) and not isinstance(other, StandIn):
        stated = link.ask("value", self, type(other))
        if isinstance(stated, StandIn) or not isinstance(stated, PLAIN):
            return NotImplemented
        if (verdict := getattr(operator, name)(stated, other)) is (name == "__ne__"):
            return verdict
    elif not isinstance(other, StandIn):
        return NotImplemented
    verdict = link.ask("decide", self, name, other)
    return verdict if isinstance(verdict, bool) else NotImplemented


def _calculate(link: "Link", self: Any, name: str, operands: tuple[Any, ...]) -> Any:
    """Forward an arithmetic operation.

    Once the program has seen what may be the expected value, it cannot return a number.
    """
    is_plain = not all(isinstance(operand, StandIn) for operand in operands)
    is_for_base = isinstance(self, PLAIN) and is_plain and (name in DISTANCES or not link.is_under_test(type(self)))
    if is_for_base and (found := _as_base(self, name, operands)) is not NotImplemented:
        return found
    if any(isinstance(operand, set | frozenset) or is_numpy(operand, "ndarray") for operand in operands):
        return NotImplemented
    result = link.ask("special", self, name, *operands)
    if (is_plain and name in DISTANCES) or not link.shown_a_value.isdisjoint(map(id, (self, *operands))):
        if not isinstance(result, StandIn) or isinstance(result, PLAIN):
            return NotImplemented
        link.shown_a_value.add(id(result))
    return result


def _contains(link: "Link", self: Any, item: Any) -> bool:
    if link.is_under_test(type(self)):
        return link.ask("decide", self, "__contains__", item) is True
    return _as_base(self, "__contains__", (item,)) if isinstance(self, PLAIN) else item in iter(self)


def _leave(link: "Link", self: Any, kind: Any, error: Any, traceback: Any) -> bool:
    """Leave a context manager of the program's, which may not swallow the failure of a block that has an assert
    in it.
    """
    swallows = link.ask("special", self, "__exit__", kind, error, None) is True
    return swallows and not isinstance(error, AssertionError) and link.may_swallow(traceback)
