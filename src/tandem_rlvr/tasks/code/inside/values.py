"""The standard types whose content crosses between a suite and the program, so that the suite compares it itself."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import PosixPath, PurePosixPath
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, str})  # JSON holds these as they are
KEYS, ITEMS = type(dict[str, str]().keys()), type(dict[str, str]().items())
# Each unchangeable type, how to take a value of it apart, and how to build one from those parts. A subclass comes
# before its base. The parts are read through the base type, which a subclass cannot make lie.
FIXED: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "int": (int, lambda value: [int.__int__(value)], int),
    "float": (float, lambda value: [float.__float__(value)], float),
    "str": (str, lambda value: [str.__str__(value)], str),
    "bytes": (bytes, lambda value: [bytes.hex(value)], bytes.fromhex),
    "tuple": (tuple, tuple.__iter__, lambda *items: items),
    "frozenset": (frozenset, frozenset.__iter__, lambda *items: frozenset(items)),
    "keys": (KEYS, iter, lambda *keys: dict.fromkeys(keys).keys()),
    "items": (ITEMS, iter, lambda *items: dict(items).items()),
    "complex": (complex, lambda value: [value.real, value.imag], complex),
    "range": (range, lambda value: [value.start, value.stop, value.step], range),
    "slice": (slice, lambda value: [value.start, value.stop, value.step], slice),
    "Fraction": (Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "Decimal": (Decimal, lambda value: [str(value)], Decimal),
    "timedelta": (timedelta, lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    **{kind.__name__: (kind, lambda value: [value.isoformat()], kind.fromisoformat) for kind in (datetime, date, time)},
    **{kind.__name__: (kind, lambda value: [str(value)], kind) for kind in (PosixPath, PurePosixPath)},
}
FIXED_NAMES = {kind: name for name, (kind, _, _) in FIXED.items()}
EXTENDED = (int, float, str, bytes, tuple, frozenset)  # a subclass of these keeps its class when it crosses
CONTAINERS: tuple[Any, ...] = (OrderedDict, defaultdict, Counter, dict, list, set, deque, bytearray)
PLAIN = (*FIXED_NAMES, *CONTAINERS)
NUMPY_KINDS = "biufcSUmM"  # arrays of these hold no pointers, so their bytes are their content


def is_numpy(value: Any, class_name: str) -> bool:
    kind = getattr(sys.modules.get("numpy"), class_name, ())
    return isinstance(value, kind) and value.dtype.kind in NUMPY_KINDS


def array_of(dtype: str, shape: list[int]) -> Any:
    import numpy

    if numpy.dtype(dtype).kind not in NUMPY_KINDS:
        raise TypeError(dtype)
    return numpy.zeros(shape, dtype)


def parts_of(container: Any) -> list[Any]:
    """Return what a changeable object holds, as a flat list. It has changed if any of these is another object."""
    if isinstance(container, list):
        return list.copy(container)
    if isinstance(container, dict):
        items = OrderedDict.items(container) if isinstance(container, OrderedDict) else dict.items(container)
        return list(chain.from_iterable(items))
    for base in (set, deque, bytearray):
        if isinstance(container, base):
            return list(base.__iter__(container))  # type: ignore[arg-type]
    if is_numpy(container, "ndarray"):
        return [sys.intern(container.tobytes().hex())]
    return list(chain.from_iterable(vars(container).items()))


def fill(container: Any, parts: list[Any]) -> None:
    """Make a changeable object hold these parts, in place."""
    if type(container) is list:
        container[:] = parts
        return
    if is_numpy(container, "ndarray"):
        flat = sys.modules["numpy"].frombuffer(bytes.fromhex(parts[0]), container.dtype)
        container[...] = flat.reshape(container.shape)
        return
    target = container if isinstance(container, CONTAINERS) else vars(container)
    base: Any = next(base for base in (OrderedDict, dict, list, set, deque, bytearray) if isinstance(target, base))
    base.clear(target)
    if isinstance(target, dict):
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            base.__setitem__(target, key, value)
    else:
        (base.update if base is set else base.extend)(target, parts)
