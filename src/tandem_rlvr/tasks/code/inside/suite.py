"""Running asserts in a process of their own, which alone says whether they passed. It reports in JSON lines."""

import builtins
import json
import os
import traceback
from typing import Any, NoReturn

from .link import Link
from .program import described

FILE = "<test>"


class Names(dict[str, Any]):
    """The suite's built-ins. The program supplies the declared entry points, and nothing else."""

    def __init__(self, link: Link, entry_points: list[str]) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if name not in entry_points})
        self._link, self._entry_points = link, entry_points

    def __missing__(self, name: str) -> Any:
        if name not in self._entry_points:
            raise KeyError(name)
        return self.setdefault(name, self._link.ask("name", name))


def run(job: dict[str, Any], report: int, reading: int, writing: int) -> NoReturn:
    def say(**event: Any) -> None:
        os.write(report, json.dumps(event).encode() + b"\n")

    def lost() -> NoReturn:
        os._exit(1)  # at once, so that no `except` of the suite's can make a pass of it

    link = Link(reading, writing, lost=lost)
    names = {"__name__": "tests", "__builtins__": Names(link, job["entry_points"])}
    for number, source in [(None, job["setup"]), *enumerate(job["asserts"])]:
        say(began=number)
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
