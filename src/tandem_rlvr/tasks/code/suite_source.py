"""What the source of a suite of asserts shows: whether it can be judged, and which of its setup the program may use."""

import ast
import re
import sys
from collections.abc import Sequence
from functools import lru_cache

from tandem_rlvr.tasks.code.entry_points import free_names, parsed

# Objects of other packages cannot cross between the two processes.
PACKAGES = frozenset({*sys.stdlib_module_names, "numpy", "pytest", "typing_extensions"}) - {"array", "ctypes", "uuid"}
PATCHABLE = re.compile(r"sys\.std(?:in|out|err)|builtins\.(?:input|print)")
NEEDS_ONE_PROCESS = {
    "inspect": "look at the program's source or frames",
    "pickle": "pickle the program's objects",
    "SystemExit": "expect the program to exit",
    **dict.fromkeys(("asdict", "astuple", "is_dataclass"), "take the program's dataclasses apart"),
    **dict.fromkeys(("globals", "__code__", "__globals__"), "look into the program's namespace or code"),
    **dict.fromkeys(("monkeypatch", "capsys", "capfd", "fixture"), "use a fixture of pytest's"),
    **dict.fromkeys(("catch_warnings", "warns", "assertWarns", "assertLogs"), "catch the program's warnings or logs"),
}


def require_judgeable(setup: str, asserts: Sequence[str], entry_points: Sequence[str]) -> None:
    """Raise ValueError if the verdict on an honest program could differ from plain Python's."""
    for node in (node for source in (setup, *asserts) for node in ast.walk(parsed(source, "a test"))):
        if isinstance(node, ast.Assert) and _is_always_true(node.test):
            raise ValueError(f"its test {ast.unparse(node)[:60]!r} is always true, so it asserts nothing.")
        if deed := _deed_of(node, entry_points):
            raise ValueError(f"its tests {deed}, which cannot be judged from another process.")


def _is_always_true(test: ast.expr) -> bool:
    """Say whether an assert can never fail, like `assert (x == 2, "why")` or `assert (x > 0 for x in found)`."""
    return (isinstance(test, ast.Tuple | ast.List) and bool(test.elts)) or isinstance(
        test, ast.GeneratorExp | ast.Lambda
    )


def _deed_of(node: ast.AST, entry_points: Sequence[str]) -> str | None:
    if isinstance(node, ast.Import | ast.ImportFrom):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        foreign = [module for module in modules if module.partition(".")[0] not in PACKAGES]
        return f"use objects of {foreign[0]}" if foreign else None
    if isinstance(node, ast.AsyncFor | ast.AsyncWith) or (isinstance(node, ast.comprehension) and node.is_async):
        return "use `async for` or `async with`"
    if isinstance(node, ast.ClassDef) and (bases := {*map(ast.unparse, node.bases)} & {*entry_points}):
        return f"derive a class from the program's {min(bases)}"
    if isinstance(node, ast.Call) and re.search(r"\bpatch(?:\.\w+)?$", ast.unparse(node.func)):
        target = ".".join(
            ast.unparse(each).strip("'") for each in node.args[: 1 + ("object" in ast.unparse(node.func))]
        )
        return None if PATCHABLE.fullmatch(target) else f"patch {target[:40]}"
    name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
    return None if name in entry_points else NEEDS_ONE_PROCESS.get(name)


@lru_cache(maxsize=64)
def shared_setup(
    setup: str, asserts: tuple[str, ...], entry_points: tuple[str, ...], reference: str | None
) -> tuple[list[str], list[str]]:
    """Return the statements of the tests that the program gets too, and the names that those define.

    They are the imports, and the classes that hold its data. Anything else may work out or hold an expected value, so
    it is shared only if the reference solution needs it.
    """
    sources = [setup, *(source for source in asserts if re.search(r"^class |namedtuple", source, re.MULTILINE))]
    try:
        needed = free_names(reference or "")
    except SyntaxError:
        needed = set()
    called = set(re.findall(r"\.(\w+)\(", "\n".join(asserts)))
    shared, defined = list[str](), list[str]()
    for statement in (statement for source in sources for statement in parsed(source, "a test").body):
        names = _bound_by(statement)
        is_wanted = isinstance(statement, ast.Import | ast.ImportFrom) or _holds_data(statement, called)
        if (is_wanted or names & needed) and not names & {*entry_points}:
            shared.append(ast.unparse(statement))
            defined += names
    return shared, defined


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _holds_data(definition: ast.stmt, called: set[str]) -> bool:
    """Say whether a definition of the suite's only holds data, so that the program may have it.

    A class may be a checker instead if it asserts, if the tests call its methods, or if it has no fields.
    """
    if not isinstance(definition, ast.ClassDef):
        return bool(re.match(r"\w+ = (?:\w+\.)?(?:namedtuple|NamedTuple|TypeVar)\(", ast.unparse(definition)))
    methods = {each.name for each in definition.body if isinstance(each, ast.FunctionDef)}
    has_fields = "__init__" in methods or definition.bases or definition.decorator_list
    checks = any(isinstance(node, ast.Assert) for node in ast.walk(definition)) or "TestCase" in ast.unparse(definition)
    return bool(has_fields) and not checks and not (methods - {"__init__"}) & called


@lru_cache(maxsize=4096)
def lines_before_asserts(source: str) -> list[int]:
    """Return the lines of each `with` block that holds an assert, which an error on any of them would skip."""
    nodes = ast.walk(parsed(source, "a test")) if "with" in source else ()
    blocks = [node for node in nodes if isinstance(node, ast.With) and "assert" in ast.unparse(node)]
    return [line for block in blocks for line in range(block.lineno, (block.end_lineno or 0) + 1)]
