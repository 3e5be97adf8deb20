"""The base knows no method, and a recipe trains through the public names alone."""

import ast
import re

import tandem_rlvr as tr
from tandem_rlvr.core.locations import CHECKOUT

PACKAGE = CHECKOUT / "src/tandem_rlvr"
METHODS = re.compile(r"tango|coverrl|ttrl|(?<![a-z])(?:stv|vil)(?![a-z])|kl_reg|grpo_g16|[/'\"]listener", re.I)
THEIR_ROLES = re.compile(r"""["'./_](?:generator|verifier|reference_writer)["'/]|(?:GENERATOR|VERIFIER)_[A-Z]""")
# Beside its training, a recipe may have these, which build on the base's own evaluation and study code.
BEYOND_TRAINING = re.compile(r"miniature/|verdicts/|refining/(?!reviews)|(study|warm_up|demonstrations)\.py")


def test_no_shared_file_names_a_method_or_one_of_its_roles():
    files = [file for file in PACKAGE.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    # Stored runs name what they were made with, so their upgrade must.
    shared = [
        file for file in files if not file.is_relative_to(PACKAGE / "recipes") and file != PACKAGE / "runs/upgrade.py"
    ]
    assert len(shared) > 200
    shared.remove(PACKAGE / "tasks/code/inside/exchange.py")  # which is about Python's own generators
    lines = ((file, line) for file in shared for line in file.read_text().splitlines())
    assert [
        f"{file.relative_to(PACKAGE)}: {line}"
        for file, line in lines
        if METHODS.search(line) or THEIR_ROLES.search(line)
    ] == []


def test_a_recipes_training_imports_only_the_public_names_and_other_recipes():
    files = [
        file
        for file in (PACKAGE / "recipes").rglob("*.py")
        if not BEYOND_TRAINING.search(str(file.relative_to(PACKAGE)))
    ]
    assert len(files) > 15
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("tandem_rlvr"):
                is_public = node.module == "tandem_rlvr" and {alias.name for alias in node.names} <= set(tr.__all__)
                assert is_public or node.module.startswith("tandem_rlvr.recipes"), f"{file}: {node.module}"
