"""Finding a recipe by its name or its path, and refusing one that the base cannot run as it is written."""

import difflib
import inspect
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.recipe import Frozen, Helper, Recipe, Trained
from tandem_rlvr.core.settings import HELPERS, VERIFIER
from tandem_rlvr.core.user_code import load_file
from tandem_rlvr.recipes import BUILT_IN

FUNCTIONS = {
    "episode": ("problem", "cast", "step"),
    "check": ("settings",),
    "metrics": ("rows",),
    "diagnose": ("rows",),
    "warn_about": ("rows",),
    "trains": ("step", "settings"),
    "advantages": ("groups", "step", "settings", "state"),
    "build_rows": ("problems", "held_out", "workshop"),
    "token_loss": ("student", "teacher", "settings"),
}
AWAITED = ("episode", "build_rows")
TABLES = {**dict.fromkeys(("defaults", "gpu_defaults", "miniature_defaults"), "settings"), "step_line": "metrics"}
PARTS = ("roles", "defaults_with", *TABLES, *FUNCTIONS)


def find_recipe(name: str, expected_sha256: str | None = None) -> Recipe:
    if name in BUILT_IN:
        return _recipe(name, vars(import_module(f"tandem_rlvr.recipes.{BUILT_IN[name]}")), None)
    path = Path(name).expanduser().absolute()
    if path.suffix != ".py":
        raise TandemError(f"There is no recipe {name!r}. Give a FILE.py, or one of: {', '.join(BUILT_IN)}.")
    if path.stem in BUILT_IN:
        raise TandemError(f"The runs and results of {path} would pass for the built-in {path.stem}'s. Rename the file.")
    module, digest = load_file(path, "recipe", expected_sha256)
    return _recipe(path.stem, vars(module), {"path": str(path), "sha256": digest})


def _recipe(name: str, defined: dict[str, Any], file: dict[str, str] | None) -> Recipe:
    def require(holds: object, fault: str) -> None:
        if not holds:
            raise TandemError(f"The recipe {name} {fault}. See docs/EXTENDING.md.")

    for part in set(PARTS) - defined.keys():
        for near in difflib.get_close_matches(part, defined, n=1, cutoff=0.85):
            note(f"the recipe {name} defines `{near}`, which the base does not read. Did you mean `{part}`?")
    roles = defined.get("roles")
    kinds = Counter(type(role) for role in roles.values() if role != Helper()) if isinstance(roles, dict) else None
    has_two = kinds and kinds[Trained] == 2 and defined["roles"].get(VERIFIER) == Trained()
    require(
        kinds and kinds - Counter({Trained: bool(has_two)}) in ({Trained: 1}, {Trained: 1, Frozen: 1}),
        f"needs `roles`: a dict of one Trained(), and at most one Frozen() and a second Trained() named {VERIFIER}",
    )
    require(bool(has_two) == ("trains" in defined), "needs `trains` if, and only if, it has two Trained()")
    require(
        not (has_two and (Helper() in defined["roles"].values() or {"token_loss", "build_rows"} & defined.keys())),
        "has two Trained(), which cannot go with a Helper(), `token_loss` or `build_rows`",
    )
    conditional = defined.get("defaults_with", {})
    require(
        isinstance(conditional, dict)
        and all(isinstance(when, tuple) and len(when) == 2 and isinstance(d, dict) for when, d in conditional.items()),
        "needs `defaults_with` to be a dict from (setting, value) to a dict of settings",
    )
    require(
        all(name in HELPERS for name, role in defined["roles"].items() if role == Helper()),
        f"has a Helper() that is named none of {', '.join(HELPERS)}",
    )
    for part, content in TABLES.items():
        table = defined.get(part, {})
        require(
            isinstance(table, dict) and all(isinstance(key, str) for key in table),
            f"needs `{part}` to be a dict of {content}",
        )
    require(inspect.iscoroutinefunction(defined.get("episode")), "needs `async def episode(problem, cast, step)`")
    for function, arguments in FUNCTIONS.items():
        if function in defined:
            is_async, kind = inspect.iscoroutinefunction(defined[function]), "an async" if function in AWAITED else "a"
            require(
                is_async == (function in AWAITED) and _takes(defined[function], arguments),
                f"needs `{function}` to be {kind} function of {', '.join(arguments)}",
            )
    return Recipe(name, file=file, **{part: defined[part] for part in PARTS if part in defined})


def _takes(function: Any, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
