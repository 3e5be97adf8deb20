"""Reading typed values from environment variables. An empty variable counts as unset."""

import math
import os
from typing import Any

from tandem_rlvr.errors import TandemError

BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def read_variable(name: str, kind: type, default: Any = None) -> Any:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    try:
        value = BOOLEANS[text.lower()] if kind is bool else kind(text)
        if kind is float and not math.isfinite(value):
            raise ValueError(text)
    except (KeyError, ValueError):
        raise TandemError(f"{name}={text} must be {KINDS[kind]}.") from None
    return value
