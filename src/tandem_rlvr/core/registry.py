"""How the base finds the built-in recipes without importing or naming any of them."""

import pkgutil
from importlib import import_module
from typing import Any


def registry() -> Any:
    """Return the module `tandem_rlvr.recipes`, whose tables list what the built-in recipes supply."""
    return import_module("tandem_rlvr.recipes")


def registered(reference: str) -> Any:
    """Import and return what an entry of those tables refers to, which is `MODULE` or `MODULE:NAME` in that package."""
    return pkgutil.resolve_name(f"tandem_rlvr.recipes.{reference}")
