"""What a suite sets up around a call, and the program must then see: its streams, `input`, `print` and random seed."""

import builtins
import io
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

PLACES = {"stdin": sys, "stdout": sys, "stderr": sys, "input": builtins, "print": builtins}


class Surroundings:
    """Notices, in the suite's process, which streams and built-ins have been replaced since the suite began."""

    def __init__(self) -> None:
        self._usual = {name: getattr(owner, name) for name, owner in PLACES.items()}
        self._usual_seed, self._was_seeded = random.seed, False
        random.seed = self._seed

    def _seed(self, *arguments: Any, **keywords: Any) -> None:
        self._usual_seed(*arguments, **keywords)
        self._was_seeded = True

    def changes(self) -> tuple[tuple[str, Any], ...]:
        now = ((name, getattr(owner, name)) for name, owner in PLACES.items())
        changed: list[tuple[str, Any]] = [
            (name, _as_function(name, each)) for name, each in now if each is not self._usual[name]
        ]
        if self._was_seeded:
            self._was_seeded = False
            changed.append(("random", random.getstate()))
        return tuple(changed)


def _as_function(name: str, replacement: Any) -> Callable[..., Any]:
    if name == "stdin":
        return lambda: replacement.readline()
    return (lambda text: replacement.write(text)) if name.startswith("std") else replacement


class Stream(io.TextIOBase):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def write(self, text: str) -> int:
        self._function(text)
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return self._function()

    def read(self, size: int | None = -1) -> str:
        return "".join(iter(self._function, ""))


@contextmanager
def applied(changes: tuple[tuple[str, Any], ...]) -> Iterator[None]:
    """Apply the suite's replacements in the program's process, for the length of one call."""
    with ExitStack() as undo:
        for name, change in changes:
            if name == "random":
                random.setstate(change)
                continue
            undo.callback(setattr, PLACES[name], name, getattr(PLACES[name], name))
            setattr(PLACES[name], name, Stream(change) if name.startswith("std") else change)
        yield
