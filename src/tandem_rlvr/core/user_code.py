"""Loading a user's Python file, and naming it as the cause when it fails."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import sha256_of

MODULE_PREFIX = "tandem_user_"


def load_file(file: Path, what: str, expected_sha256: str | None = None) -> tuple[ModuleType, str]:
    """Run a user's file, and return its module and its hash. `what` names its job in messages, such as "reward".

    A folder with an __init__.py is run as a package, and its hash covers all its Python files.
    """
    main = file / "__init__.py" if file.is_dir() else file
    if not main.is_file():
        raise TandemError(f"The {what}'s file {main} was not found.")
    source = main.read_bytes()
    digest = _hash_of_package(file) if file.is_dir() else hashlib.sha256(source).hexdigest()
    if expected_sha256 not in (None, digest):
        raise TandemError(f"The {what}'s file {file} has changed since the run was launched.")
    module = ModuleType(MODULE_PREFIX + digest[:16])
    module.__file__ = str(main)
    if file.is_dir():
        module.__path__ = [str(file)]
    sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
    with blaming(f"The {what}'s file {file} does not load"):
        exec(compile(source, main, "exec"), vars(module))
    return module, digest


def python_files(path: Path) -> list[Path]:
    """Return the Python files of a package, or the file itself, leaving out hidden ones such as an editor's copies."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*.py") if "/." not in f"/{file.relative_to(path)}")


def _hash_of_package(folder: Path) -> str:
    files = python_files(folder)
    return sha256_of({str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files})


@contextmanager
def blaming(what: str, kind: type[TandemError] = TandemError) -> Iterator[None]:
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
        raise kind(f"{what}: {type(error).__name__}: {error}{''.join(lines[-1:])}") from error
