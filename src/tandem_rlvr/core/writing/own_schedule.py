"""A schedule of the user's: a function that says, after each token, whether the other model takes over."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.user_code import blaming, load_file


@dataclass(frozen=True)
class Turn:
    """What the present writer has written since it took over."""

    author: str  # "senior" or "junior"
    text: str
    token_ids: tuple[int, ...]
    number: int  # of the turn in its response, from 0
    position: int  # tokens in the whole response so far
    draw: float  # from 0 up to 1, and fixed by the response's seed and this position


def is_own(name: str) -> bool:
    file, _, function = name.rpartition(":")
    return file.endswith(".py") and function.isidentifier()


def pinned(name: str) -> tuple[str, str]:
    """Return the schedule's name with an absolute path, and its file's hash.

    The function is called once, so that a plain fault in it shows before any engine starts.
    """
    file, _, function = name.rpartition(":")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise TandemError(f"The schedule's file {path} was not found.")
    name, digest = f"{path}:{function}", hashlib.sha256(path.read_bytes()).hexdigest()
    hands_over(name, digest, Turn("senior", "a", (0,), 0, 1, 0.5))
    return name, digest


def hands_over(name: str, sha256: str | None, turn: Turn) -> bool:
    function = _function(name, sha256)
    with blaming(f"The schedule {name} failed"):
        answer = function(turn)
        if answer not in (True, False):
            raise TandemError(f"The schedule {name} returned {repr(answer)[:60]}, where True or False is needed.")
    return bool(answer)


@cache
def _function(name: str, sha256: str | None) -> Callable[[Turn], object]:
    file, _, function = name.rpartition(":")
    found = getattr(load_file(Path(file), "schedule", sha256)[0], function, None)
    if not callable(found):
        raise TandemError(f"The schedule's file {file} has no function {function}.")
    return found
