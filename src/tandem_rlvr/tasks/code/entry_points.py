"""Which names a suite takes from the program. All else is the suite's own, so a program cannot redefine `abs`."""

import ast
import builtins
import importlib.util
import symtable
import typing
import warnings
from collections.abc import Sequence

from tandem_rlvr.tasks.code.inside import preamble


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
    free = _free_names("\n".join([setup, *asserts]))
    own = _definitions(reference)
    if declared:
        found = set(declared)
    elif own & free:
        found = (own & free) | (free - set(dir(builtins)) - preamble.names().keys())
    else:
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        found = free - set(dir(builtins)) - set(typing.__all__) - (set(preamble.MODULES) - called)
    if not found & {node.id for node in nodes if isinstance(node, ast.Name)}:
        raise ValueError("its tests use nothing of the program. If it replaces a built-in, name that in entry_point.")
    return sorted(found)


def _require_importable(nodes: Sequence[ast.AST]) -> None:
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    for module in modules:
        if not (top := module.partition(".")[0]) or not importlib.util.find_spec(top):
            raise ValueError(f"its tests import {module}, which is not installed.")


def _free_names(source: str) -> set[str]:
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
    return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
