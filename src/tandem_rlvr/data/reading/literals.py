"""Reading lists and objects that were saved as text, in JSON or as Python prints them."""

import ast
import json
import re
import warnings
from typing import Any

# A list of texts, or an object with named fields. `[-4, 4]` is an interval, and `{1, 2}` a set.
LOOKS_SAVED = re.compile(r"""(?:array\()?(?:\[\s*["'\]]|(?:\[\s*)?\{\s*(["'])\w+\1\s*:)""")
RUN_TOGETHER = re.compile(r"""["']\s+["']""")  # NumPy prints no commas, and Python would join the items


def unpacked(cell: Any) -> Any:
    """Return the list or the object that a text stands for. Any other cell is returned as it is."""
    if not isinstance(cell, str) or not LOOKS_SAVED.match(text := cell.strip()) or not text.endswith(tuple("]})")):
        return cell
    try:
        if re.match(r'[\[{\s]*"', text):
            return _json_or_repr(text)
        if not (text.startswith("['") and RUN_TOGETHER.search(text)):
            with warnings.catch_warnings(action="ignore"):  # of a backslash that begins no escape
                return ast.literal_eval(text)
        cause = "no commas"
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        cause = type(error).__name__
    raise ValueError(f"{text[:50]!r} looks like a saved list or object, and cannot be read as one ({cause}).")


def _json_or_repr(text: str) -> Any:
    """Parse text with double quotes as JSON, or else as Python, which uses them for a string with an apostrophe."""
    try:
        return json.loads(text, parse_float=str, parse_int=str, strict=False)
    except json.JSONDecodeError:
        with warnings.catch_warnings(action="ignore"):
            if "'" in text and repr(value := ast.literal_eval(text)) == text:
                return value
        raise
