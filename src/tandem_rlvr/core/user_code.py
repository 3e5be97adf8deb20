"""Loading a user's Python file, and naming it as the cause when it fails."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from tandem_rlvr.core.errors import TandemError

MODULE_PREFIX = "tandem_user_"


def load_file(file: Path, what: str, expected_sha256: str | None = None) -> tuple[ModuleType, str]:
    """The module, and the hash of the very bytes that were run. `what` is its job, such as "reward"."""
    if not file.is_file():
        raise TandemError(f"The {what}'s file {file} was not found.")
    source = file.read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    if expected_sha256 not in (None, digest):
        raise TandemError(f"The {what}'s file {file} has changed since the run was launched.")
    module = ModuleType(MODULE_PREFIX + digest[:16])
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
    with blaming(f"The {what}'s file {file} does not load"):
        exec(compile(source, file, "exec"), vars(module))
    return module, digest


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn any other exception into a TandemError that says `what` failed, and on which of the user's lines."""
    try:
        yield
    except TandemError:
        raise
    except Exception as error:
        lines = [
            f" ({Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
        ]
        raise TandemError(f"{what}: {type(error).__name__}: {error}{''.join(lines[-1:])}") from error
