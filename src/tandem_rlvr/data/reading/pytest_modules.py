"""Turning tests that are written as a module for pytest into a suite that runs by itself."""

import ast
import re

from tandem_rlvr.tasks.code.entry_points import parsed

PROGRAM_MODULE = "solution"


class _WithoutProgramImports(ast.NodeTransformer):
    """Removes the suite's imports of the program, whose names the suite is given anyway."""

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | list[ast.stmt]:
        if node.module != PROGRAM_MODULE:
            return node
        renamings = (f"{alias.asname} = {alias.name}" for alias in node.names if alias.asname)
        return ast.parse("\n".join(renamings) or "pass").body


def runnable(source: str) -> str:
    """Return the source with a call to each test function that nothing calls. Other sources come back as they are."""
    if not re.search(rf"^def test|from {PROGRAM_MODULE} import", source, re.MULTILINE):
        return source
    tree = parsed(source, "a test")
    tests = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
    uncalled = [test for test in tests if len(re.findall(rf"\b{test.name}\b", source)) == 1]
    if not uncalled and PROGRAM_MODULE not in source:
        return source
    if special := next((test for test in uncalled if test.decorator_list or test.args.args), None):
        raise ValueError(f"its test {special.name} needs pytest's fixtures or marks, which are not run.")
    return "\n".join([ast.unparse(_WithoutProgramImports().visit(tree)), *(f"{test.name}()" for test in uncalled)])
