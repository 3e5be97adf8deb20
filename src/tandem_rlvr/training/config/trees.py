"""Settings as plain nested dicts: reading them by dotted key, and typing them."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import label

Tree = dict[str, Any]


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def plain(tree: Tree) -> Tree:
    """Return a copy in plain dicts, since OmegaConf refuses those that `read_json` gives."""
    return json.loads(json.dumps(tree))


def typed(tree: Tree) -> Settings:
    require_valid(tree)
    return Settings.model_validate(tree)


def require_valid(tree: Tree, open_keys: Collection[str] = ()) -> None:
    """Raise TandemError for the first setting of a wrong type or value. Those in `open_keys` may still be null."""
    try:
        Settings.model_validate(tree)
    except ValidationError as error:
        for fault in error.errors():
            key = ".".join(str(part) for part in fault["loc"] if part != "str")  # a union's branch is named there too
            if fault["type"] == "missing":
                raise TandemError(f"{label(key)} cannot be left out.") from None
            if fault["input"] is not None or key not in open_keys:
                value = "null" if fault["input"] is None else str(fault["input"])[:80]
                raise TandemError(f"{label(key)} cannot be {value}: it {fault['msg'].partition(' ')[2]}.") from None
