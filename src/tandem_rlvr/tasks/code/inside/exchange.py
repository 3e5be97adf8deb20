"""How objects cross between a suite and the program, in JSON.

An unchangeable value crosses as a copy. A list, dict, set or array is shared: each side has its own, and every message
carries the changes, so two names for one object stay one object. So is an instance of a class that both sides have
from the tests' setup. Any other object stays where it is, and the other side gets a stand-in.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import count
from operator import is_
from types import CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from .stand_ins import StandIn, class_for
from .values import ATOMS, CONTAINERS, EXTENDED, FIXED, FIXED_NAMES, PLAIN, array_of, fill, is_numpy, parts_of

if TYPE_CHECKING:
    from .link import Link

SETUP_MODULE = "tests"
NAMED_TYPES = {kind.__name__: kind for kind in (*PLAIN, bool, object, type(None))}
CONTAINERS_BY_NAME = {kind.__name__: kind for kind in CONTAINERS}
TEST_RUNNERS = ("unittest", "doctest")  # their exceptions skip a test


@dataclass(slots=True)
class Shared:
    container: Any
    parts: list[Any] | None  # as the other side last saw them


class Exchange:
    def __init__(self, link: "Link", setup_classes: Mapping[str, type]) -> None:
        self._link, self._setup_classes = link, setup_classes
        self._numbers = count(link.is_suite, 2)
        self._shared: dict[int, Shared] = {}
        self._shared_numbers: dict[int, int] = {}  # by id
        self._lent: dict[int, Any] = {}  # by id
        self._borrowed: dict[int, Any] = {}  # by its id on the other side
        self._origins: dict[int, int] = {}  # for the id of each of those, that other id
        self._descriptions: list[Any] = []  # of what has been lent since the last message
        self._unread: list[int] = []  # shared objects that the message has yet to be checked against
        self._local_classes: dict[type, type] = {}
        self.handed_over: set[int] = set()  # the ids of what was lent itself, and not only as the class of something
        self.hashes: dict[int, int | None] = {}  # by a stand-in's id
        self.is_decoding = False

    def message(self, body: list[Any]) -> dict[str, Any]:
        """Return the message that carries `body`, and empty `body`, so that an object which only it held stops being
        shared.
        """
        self._unread = list(self._shared)
        encoded = self._encode_all(body)
        body.clear()
        contents = [content for number in self._unread if (content := self._content_if_changed(number))]
        descriptions, self._descriptions = self._descriptions, []
        return {"lent": descriptions, "body": encoded, "contents": contents, "released": self._release()}

    def _content_if_changed(self, number: int) -> list[Any] | None:
        entry = self._shared[number]
        before, parts = entry.parts, parts_of(entry.container)
        if before is not None and len(before) == len(parts) and all(map(is_, before, parts)):
            return None
        entry.parts = parts
        return [number, self._encode_all(parts)]

    def _release(self) -> list[int]:
        """Stop sharing what nothing on this side refers to, or every call would compare all earlier arguments."""
        released = []
        for number in list(self._shared):  # a container comes before those that it holds
            if sys.getrefcount(self._shared[number].container) <= 2:
                self._forget(number)
                released.append(number)
        return released

    def _forget(self, number: int) -> None:
        del self._shared_numbers[id(self._shared.pop(number).container)]

    def _encode_all(self, values: Any) -> list[Any]:
        return [value if type(value) in ATOMS else self.encode(value) for value in values]

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        if kind is list:  # the commonest by far, and so ahead of the general case below
            return ["shared", self._share(value), "list"]
        if kind is tuple:
            return ["tuple", *self._encode_all(value)]
        if id(value) in self._origins:
            return ["yours", self._origins[id(value)]]
        if kind in CONTAINERS or is_numpy(value, "ndarray") or self._is_setup_record(value):
            return ["shared", self._share(value), *self._how_to_make(value)]
        if is_numpy(value, "generic"):
            return ["numpy", value.dtype.str, value.tobytes().hex()]
        if value is NotImplemented:
            return ["NotImplemented"]
        if kind in FIXED_NAMES or (issubclass(kind, PLAIN) and not issubclass(kind, (*EXTENDED, *CONTAINERS))):
            return self._as_fixed(value)
        self.handed_over.add(id(value))
        return self._lend(value)

    def _is_setup_record(self, value: Any) -> bool:
        is_from_setup = self._setup_classes.get(type(value).__name__) is type(value)
        return is_from_setup and hasattr(value, "__dict__") and not isinstance(value, (*PLAIN, BaseException, Enum))

    def _as_fixed(self, value: Any) -> list[Any]:
        name = FIXED_NAMES.get(type(value)) or next(n for kind, n in FIXED_NAMES.items() if isinstance(value, kind))
        return [name, *self._encode_all(FIXED[name][1](value))]

    def _share(self, container: Any) -> int:
        if (number := self._shared_numbers.get(id(container))) is None:
            self._register(number := next(self._numbers), container)
            self._unread.append(number)
        return number

    def _register(self, number: int, container: Any) -> None:
        self._shared[number], self._shared_numbers[id(container)] = Shared(container, None), number

    def _how_to_make(self, container: Any) -> list[Any]:
        if is_numpy(container, "ndarray"):
            return ["ndarray", container.dtype.str, container.shape]
        if not isinstance(container, CONTAINERS):
            return [SETUP_MODULE, type(container).__name__]
        if isinstance(container, defaultdict):
            return ["defaultdict", self.encode(container.default_factory)]
        return ["deque", container.maxlen] if isinstance(container, deque) else [type(container).__name__]

    def _lend(self, value: Any) -> list[Any]:
        if id(value) not in self._lent:
            self._lent[id(value)] = value
            described = self._described_class(value) if isinstance(value, type) else self._described_object(value)
            self._descriptions.append([id(value), isinstance(value, type), *described])
        return ["mine", id(value)]

    def _class_reference(self, kind: type) -> list[Any]:
        return ["yours", self._origins[id(kind)]] if id(kind) in self._origins else self._lend(kind)

    def _described_class(self, kind: type) -> list[Any]:
        bases = [self._class_reference(base) for base in kind.__bases__]
        return [kind.__module__, kind.__name__, bases, [name for name, each in vars(kind).items() if each is not None]]

    def _described_object(self, value: Any) -> list[Any]:
        content: Any = None
        hashed = None
        if isinstance(value, Enum) and type(value) in self._setup_classes.values():
            content = value.name
        elif isinstance(value, EXTENDED):
            content = self._as_fixed(value)
        elif isinstance(value, CONTAINERS):
            content = self._share(value)
        elif isinstance(value, BaseException):
            content = self.encode((value.args, tuple(vars(value).items())))
        with suppress(Exception):
            hashed = hash(value)
        flavour = {GeneratorType: "generator", CoroutineType: "coroutine"}.get(type(value))
        return [self._class_reference(type(value)), content, hashed, flavour]

    def body_of(self, message: dict[str, Any]) -> list[Any]:
        """Apply a message's changes to the shared objects, and return its body."""
        self.is_decoding = True
        try:
            for origin, is_class, *description in message["lent"]:
                self._borrowed[origin] = (self._new_class if is_class else self._new_object)(origin, *description)
            body = self._decode_all(message["body"])
            # An object is named in the body, or in an earlier one's parts, before its own parts come.
            contents = [(self._shared[number], self._decode_all(parts)) for number, parts in message["contents"]]
            # A set or a dict hashes its keys, which must be whole by then.
            for entry, parts in sorted(contents, key=lambda content: isinstance(content[0].container, (set, dict))):
                fill(entry.container, parts)
                entry.parts = parts_of(entry.container)
            for number in message["released"]:
                self._forget(number)
            return body
        finally:
            self.is_decoding = False

    def _decode_all(self, parts: list[Any]) -> list[Any]:
        return [part if type(part) in ATOMS else self._decode(part) for part in parts]

    def _decode(self, data: Any) -> Any:
        if type(data) in ATOMS:
            return data
        name, *parts = data
        if name == "shared":
            if parts[0] not in self._shared:
                self._register(parts[0], self._new_container(*parts[1:]))
            return self._shared[parts[0]].container
        if name in ("yours", "mine"):
            return (self._lent if name == "yours" else self._borrowed)[parts[0]]
        if name == "numpy":
            fill(scalar := array_of(parts[0], []), parts[1:])
            return scalar[()]
        return NotImplemented if name == "NotImplemented" else FIXED[name][2](*self._decode_all(parts))

    def _new_container(self, kind: str, *details: Any) -> Any:
        if kind == "ndarray":
            return array_of(*details)
        if kind == SETUP_MODULE:
            return object.__new__(self._setup_classes[details[0]])
        if kind == "deque":
            return deque(maxlen=details[0])
        return CONTAINERS_BY_NAME[kind](*map(self._decode, details))

    def _new_class(self, origin: int, module: str, name: str, bases: list[Any], own_names: list[str]) -> type:
        if known := self._known_class(module, name):
            return known
        real_bases = [base for base in self._decode_all(bases) if base is not object]
        built = class_for(self._link, name, tuple(map(self._as_stand_in, real_bases)) or (StandIn,), own_names)
        self._origins[id(built)] = origin
        return built

    def _known_class(self, module: str, name: str) -> type | None:
        """Return this side's own class of that name, if it is a plain type, an exception, or from the setup."""
        if module == SETUP_MODULE:
            return self._setup_classes.get(name)
        if (plain := NAMED_TYPES.get(name)) and plain.__module__ == module:
            return plain
        is_standard = module.partition(".")[0] in sys.stdlib_module_names and not module.startswith(TEST_RUNNERS)
        found = vars(sys.modules[module]).get(name) if is_standard and module in sys.modules else None
        return found if isinstance(found, type) and issubclass(found, Exception) else None

    def _as_stand_in(self, kind: type) -> type:
        if not issubclass(kind, StandIn) and kind not in self._local_classes:
            self._local_classes[kind] = class_for(self._link, kind.__name__, (StandIn, kind), [])
        return self._local_classes.get(kind, kind)

    def _new_object(self, origin: int, of_class: Any, content: Any, hashed: int | None, flavour: str | None) -> Any:
        kind: Any = self._decode(of_class)
        if not issubclass(kind, StandIn) and issubclass(kind, Enum):
            return kind[content]
        if issubclass(kind, Exception):
            made: Any = _new_exception(kind, *self._decode(content))
        elif base := next((base for base in EXTENDED if issubclass(kind, base)), None):
            made = base.__new__(kind, self._decode(content))
        elif base := next((base for base in CONTAINERS if issubclass(kind, base)), None):
            self._register(content, made := base.__new__(self._as_stand_in(kind)))
        else:
            made = object.__new__(self._as_stand_in(kind))
        self._origins[id(made)], self.hashes[id(made)] = origin, hashed
        if flavour:
            made = _generator(self._link, made) if flavour == "generator" else _coroutine(self._link, made)
            self._origins[id(made)] = origin
        return made


def _new_exception(kind: Any, arguments: tuple[Any, ...], attributes: tuple[tuple[str, Any], ...]) -> Exception:
    base: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    error = base.__new__(kind, *arguments)
    with suppress(TypeError):  # a subclass of UnicodeError may take other arguments than its base
        base.__init__(error, *arguments)
    if not issubclass(kind, StandIn):
        vars(error).update(attributes)
    return error


def _generator(link: "Link", stand_in: Any) -> Any:
    sent = None
    while True:
        try:
            value = link.ask("send", stand_in, sent)
        except StopIteration as ending:
            return ending.value
        sent = yield value


async def _coroutine(link: "Link", stand_in: Any) -> Any:
    return link.ask("await", stand_in)
