"""Finding a recipe by its name or its path, and refusing one that the base cannot run as it is written."""

import difflib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.registry import registered, registry
from tandem_rlvr.core.roles import Role, Trained
from tandem_rlvr.core.user_code import load_file
from tandem_rlvr.sampling.recipe import Recipe

# The parts of a recipe that are or may be functions, with their arguments.
FUNCTIONS = {
    "episode": ("problem", "cast", "step"),
    "defaults": ("device", "asked"),
    "check": ("settings",),
    "metrics": ("rows",),
    "evaluations": ("settings",),
    "build_rows": ("problems", "held_out", "sampler"),
    "trains": ("step", "settings"),
    "advantages": ("groups", "step", "settings", "state"),
    "token_loss": ("student", "teacher", "settings"),
}
AWAITED = ("episode", "build_rows")
PLAIN_FORMS = {"defaults": (dict, "a dict of settings"), "evaluations": (list | tuple, "a list")}
PARTS = ("roles", "Options", *FUNCTIONS)
# A recipe that defines one of these expects an effect that it would not have, so it is refused.
NOT_READ = {
    **dict.fromkeys(("gpu_defaults", "miniature_defaults", "defaults_with"), "make `defaults` a function"),
    **dict.fromkeys(("step_line", "diagnose", "warn_about"), "have `metrics` return a StepSummary"),
}


def find_recipe(name: str, expected_sha256: str | None = None) -> Recipe:
    """Return the built-in recipe of this name, or the recipe in this file or package."""
    built_in = registry().BUILT_IN
    if name in built_in:
        return _recipe(name, vars(registered(built_in[name])), None)
    path = Path(name).expanduser().absolute()
    if path.suffix != ".py" and not (path / "__init__.py").is_file():
        raise TandemError(
            f"There is no recipe {name!r}. Give a FILE.py, a folder with an __init__.py, or one of: "
            f"{', '.join(built_in)}."
        )
    if path.stem in built_in:
        raise TandemError(f"The runs and results of {path} would pass for the built-in {path.stem}'s. Rename the file.")
    module, digest = load_file(path, "recipe", expected_sha256)
    return _recipe(path.stem, vars(module), {"path": str(path), "sha256": digest})


def _recipe(name: str, defined: dict[str, Any], file: dict[str, str] | None) -> Recipe:
    for part in set(PARTS) - defined.keys():
        for near in difflib.get_close_matches(part, defined.keys() - {"Evaluation", "options"}, n=1, cutoff=0.85):
            note(f"the recipe {name} defines `{near}`, which the base does not read. Did you mean `{part}`?")
    if fault := next(_faults_of_parts(defined), None):
        raise TandemError(f"The recipe {name} {fault}. See docs/EXTENDING.md.")
    recipe = Recipe(name, file=file, **{part: defined[part] for part in PARTS if part in defined})
    if fault := next(_faults_of_roles(recipe), None):
        raise TandemError(f"The recipe {name} {fault}. See docs/EXTENDING.md.")
    return recipe


def _faults_of_parts(defined: dict[str, Any]) -> Iterator[str]:
    for part in sorted(NOT_READ.keys() & defined.keys()):
        yield f"defines `{part}`, which the base does not read. In its place, {NOT_READ[part]}, as CHANGELOG.md shows"
    roles = list(defined["roles"].values()) if isinstance(defined.get("roles"), dict) else []
    if Trained() not in roles or not all(isinstance(role, Role) for role in roles):
        yield "needs `roles`: a dict of one Trained() or more, and any number of Frozen() and Helper()"
    if (roles.count(Trained()) > 1) != ("trains" in defined):
        yield "needs `trains` if, and only if, it has several Trained()"
    if not inspect.iscoroutinefunction(defined.get("episode")):
        yield "needs `async def episode(problem, cast, step)`"
    if not (inspect.isclass(options := defined.get("Options", BaseModel)) and issubclass(options, BaseModel)):
        yield "needs `Options` to be a subclass of pydantic's BaseModel"
    for part in (part for part in FUNCTIONS if part in defined):
        plain_type, plain_form = PLAIN_FORMS.get(part, ((), None))
        is_right_kind = inspect.iscoroutinefunction(defined[part]) == (part in AWAITED)
        if not isinstance(defined[part], plain_type) and not (is_right_kind and _takes(defined[part], FUNCTIONS[part])):
            function = f"{'an async' if part in AWAITED else 'a'} function of {', '.join(FUNCTIONS[part])}"
            yield f"needs `{part}` to be {' or '.join(filter(None, [plain_form, function]))}"


def _faults_of_roles(recipe: Recipe) -> Iterator[str]:
    """Yield the faults of the roles' names.

    A name becomes part of variables, settings and folders, and must not clash there.
    """
    taken = r"base|policy|senior|junior_\d+" + ("|junior" if recipe.junior_role else "")
    for name in recipe.further_roles:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            yield f"has the role {name!r}, and a role's name must be a word of letters, digits and underscores"
        if re.fullmatch(taken, name, re.IGNORECASE):
            yield f"has a further role named {name}, which in settings and variables means another model. Rename it"
    if len({str(name).upper() for name in recipe.roles}) < len(recipe.roles):
        yield "has two roles whose names differ only in case, and which would read the same variables"


def _takes(function: Any, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
