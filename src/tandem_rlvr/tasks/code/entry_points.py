"""Finding the names that a suite takes from the program.

All others are the suite's, so a program cannot redefine `abs`.
"""

import ast
import builtins
import importlib.util
import symtable
import sys
import typing
import warnings
from collections.abc import Sequence

from tandem_rlvr.tasks.code.inside import preamble

FOREIGN_ALIASES = frozenset({"pd", "pandas", "torch", "sp", "scipy", "sympy", "nx", "tf", "plt", "npt"})
CHECKERS = frozenset({"isclose", "allclose", "approx", "array_equal", "assert_allclose", "assert_equal", "deepcopy"})


def parsed(source: str, what: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that begins no escape
            compile(tree := ast.parse(source), what, "exec")
            return tree
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"{what} is not valid Python ({error}).") from error


def find(setup: str, asserts: Sequence[str], reference: str | None, declared: Sequence[str]) -> list[str]:
    trees = [parsed(setup, "the tests' setup"), *(parsed(text, f"test {n}") for n, text in enumerate(asserts, 1))]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    _require_importable(nodes)
    free = free_names("\n".join([setup, *asserts]))
    own = _definitions(reference)
    free -= _forgotten_imports(nodes, free - own - set(declared))
    if declared:
        found = set(declared)
    elif own & free:
        found = own & free
        if unknown := free - found - set(dir(builtins)) - preamble.names().keys():
            raise ValueError(f"its tests use {min(unknown)}, which neither they nor the reference solution define.")
    else:
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        found = free - set(dir(builtins)) - set(typing.__all__) - (set(preamble.MODULES) - called)
        found -= _checkers(nodes, found)
    if not found & {node.id for node in nodes if isinstance(node, ast.Name)}:
        raise ValueError("its tests use nothing of the program. If it replaces a built-in, name that in entry_point.")
    return sorted(found)


def _forgotten_imports(nodes: Sequence[ast.AST], free: set[str]) -> set[str]:
    """Return the modules that the tests use without importing them. The suite imports those itself."""
    owners = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Attribute)} & free
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    if foreign := owners & FOREIGN_ALIASES:
        raise ValueError(f"its tests use {min(foreign)} without importing it.")
    return (owners - called) & {*preamble.ALIASES, *sys.stdlib_module_names}


def _checkers(nodes: Sequence[ast.AST], found: set[str]) -> set[str]:
    """Return the standard names that the tests apply to a result, as `isclose` in `isclose(f(1), 2.5)`."""
    standard, checkers = found & {*preamble.names(), *CHECKERS}, set()
    for call in (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in standard):
        inner = {ast.unparse(node.func) for node in ast.walk(call) if isinstance(node, ast.Call)}
        if inner & found - standard or (ast.unparse(call.func) in CHECKERS and found - standard):
            checkers.add(ast.unparse(call.func))
    if unknown := checkers - preamble.names().keys():
        raise ValueError(f"its tests use {min(unknown)} without importing it.")
    return checkers


def _require_importable(nodes: Sequence[ast.AST]) -> None:
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    for module in modules:
        if not (top := module.partition(".")[0]) or not importlib.util.find_spec(top):
            raise ValueError(f"its tests import {module}, which is not installed.")


def free_names(source: str) -> set[str]:
    with warnings.catch_warnings(action="ignore"):
        tables = [module := symtable.symtable(source, "tests", "exec")]
    for table in tables:
        tables += table.get_children()
    used = {s.get_name() for table in tables for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    bound = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_local()}
    return {name for name in used - bound if not name.startswith("__")}


def _definitions(reference: str | None) -> set[str]:
    try:
        body = parsed(reference or "", "the reference").body
    except ValueError:
        return set()  # the audit lists it
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    others = (node for statement in body if not isinstance(statement, definitions) for node in ast.walk(statement))
    variables = {node.id for node in others if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {node.name for node in body if isinstance(node, definitions)} | variables - set(dir(builtins))
