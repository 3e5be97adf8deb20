"""The user's own modules that a file of theirs imports, since a change to one changes what the file does."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.user_code import python_files

VERSIONED = ("tandem_rlvr", "verl", "vllm")  # runs and results record their versions, wherever they are installed


def imports_hash(file: Path) -> str | None:
    """Hash what the file imports of the user's, directly or not, or return None. Call it once the file has run."""
    return _hash_of([name for each in python_files(file) for name in _imported_names(each.read_bytes(), "")])


def module_hash(name: str) -> str | None:
    """Hash a module of the user's together with what it imports of the user's, or return None."""
    return _hash_of([name])


def _hash_of(names: list[str]) -> str | None:
    digests: dict[str, str] = {}
    for name in names:  # which grows
        for spec in _users_modules(name):
            if spec.origin and spec.origin.endswith(".py") and spec.name not in digests:
                digests[spec.name] = hashlib.sha256(source := Path(spec.origin).read_bytes()).hexdigest()
                names += _imported_names(source, spec.parent or "")
    return sha256_of(digests) if digests else None


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield the names that the source imports.

    Reading the source, and not `sys.modules`, finds those inside functions.
    """
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _users_modules(name: str) -> Iterator[ModuleSpec]:
    """Yield each package on the way to that name and then its module, without importing any."""
    top, *rest = name.split(".")
    if top in VERSIONED or top in sys.stdlib_module_names or top == "__main__":
        return
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    while spec and not {"site-packages", "dist-packages"} & set(Path(spec.origin or "").parts):
        yield spec
        if not rest or not spec.submodule_search_locations:
            return
        spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", list(spec.submodule_search_locations))
