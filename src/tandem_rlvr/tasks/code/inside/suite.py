"""Running asserts in a process of their own, which alone says whether they passed. It reports in JSON lines."""

import builtins
import json
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from .exchange import SETUP_MODULE
from .link import Link
from .preamble import ALIASES
from .program import described

FILE = "<test>"


class Names(dict[str, Any]):
    """The suite's built-ins. The program supplies the declared entry points, and nothing else."""

    def __init__(self, link: Link, entry_points: list[str]) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if name not in entry_points})
        self._link, self._entry_points = link, entry_points

    def __missing__(self, name: str) -> Any:
        if name not in self._entry_points:
            if name in ALIASES or name in sys.stdlib_module_names:  # the tests forgot to import it
                return import_module(ALIASES.get(name, name))
            raise KeyError(name)
        found = self._link.ask("name", name)
        if isinstance(found, type):
            self._link.classes_under_test.append(found)
        return self.setdefault(name, found) if callable(found) else found  # a variable may change between asserts


class SharedClasses(Mapping[str, type]):
    """The suite's classes that the program has too, as far as the suite has defined them yet."""

    def __init__(self, shared: list[str], names: dict[str, Any]) -> None:
        self._shared, self._names = shared, names

    def __getitem__(self, name: str) -> type:
        if name not in self._shared or not isinstance(found := self._names[name], type):
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._shared if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def run(job: dict[str, Any], report: int, reading: int, writing: int) -> NoReturn:
    def say(**event: Any) -> None:
        os.write(report, json.dumps(event).encode() + b"\n")

    def lost() -> NoReturn:
        os._exit(1)  # at once, so that no `except` of the suite's can make a pass of it

    module = sys.modules[SETUP_MODULE] = ModuleType(SETUP_MODULE)
    names = vars(module)
    link = Link(reading, writing, SharedClasses(job["shared_classes"], names), lost=lost)
    names["__builtins__"] = Names(link, job["entry_points"])
    for number, source in [(None, job["setup"]), *enumerate(job["asserts"])]:
        say(began=number)
        link.lines_before_asserts = set(job["lines_before_asserts"][0 if number is None else number + 1])
        try:
            exec(compile(source, FILE, "exec"), names)
        except BaseException as error:
            if not link.was_used:
                say(broken=described(error))
                os._exit(1)
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == FILE]
            say(failed=described(error), line=lines[-1] if lines else 1, by_program=error is link.raised)
            if number not in job["visible"]:  # else the held-out tests are still to be counted
                os._exit(0)
        if number is None:
            for name in job["entry_points"]:  # HumanEval's prompt defines an empty one
                names.pop(name, None)
    say(finished=True) if link.was_used else say(broken="the tests never use the program")
    os._exit(0)
