"""The names that a program or a suite may use without importing them, as on contest sites."""

import builtins
from importlib import import_module
from typing import Any

OPENED = ("typing", "collections", "itertools", "functools", "heapq", "bisect", "math")  # later ones win
MODULES = (*OPENED, "copy", "datetime", "decimal", "fractions", "json", "operator", "random", "re", "string", "sys")
ALIASES = {"np": "numpy", "numpy": "numpy", "pytest": "pytest"}  # for a suite alone, like any standard module


def names() -> dict[str, Any]:
    """Return the names with their values. None of them hides a built-in, as math's `pow` would."""
    found: dict[str, Any] = {}
    for module in map(import_module, OPENED):
        public = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
        found |= {name: getattr(module, name) for name in public if len(name) > 1}  # an unset `e` is a slip
    found |= {name: import_module(name) for name in MODULES}
    return {name: value for name, value in found.items() if not hasattr(builtins, name)}
