"""A problem's tests, in the one form that all formats are read into. As JSON, this is the problem's `answer`."""

import json
from dataclasses import dataclass, field, fields
from functools import lru_cache

USUAL_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Tests:
    inputs: list[str] = field(default_factory=list)  # standard input, or a call's arguments, a JSON value to a line
    outputs: list[str] = field(default_factory=list)  # standard output, or a call's result in JSON
    fn_name: str | None = None
    may_be_wrapped: bool = False  # APPS puts some results in a list of one
    tolerance: float = USUAL_TOLERANCE
    asserts: list[str] = field(default_factory=list)
    setup: str = ""  # runs before the asserts, in their process
    entry_points: list[str] = field(default_factory=list)  # the names that they take from the program
    prelude: str = ""  # runs before the program, in its process
    visible: list[int] = field(default_factory=list)  # the positions of those that the prompt shows
    reference: str | None = None

    def __len__(self) -> int:
        return len(self.asserts or self.inputs)

    @property
    def functions(self) -> list[str]:
        return [self.fn_name] if self.fn_name else self.entry_points

    @property
    def held_out(self) -> list[int]:
        return sorted(set(range(len(self))) - set(self.visible))

    def as_json(self) -> str:
        usual = Tests()
        stated = (each.name for each in fields(self) if getattr(self, each.name) != getattr(usual, each.name))
        return json.dumps({name: getattr(self, name) for name in stated})

    @staticmethod
    @lru_cache(maxsize=8)  # a group's responses are judged together, and some problems have 100 MB of tests
    def from_json(text: str) -> "Tests":
        return Tests(**json.loads(text))
