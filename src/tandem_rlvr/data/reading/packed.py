"""Unpacking a cell that holds tests as JSON text, as a printed Python list, or as LiveCodeBench's compressed pickle."""

import base64
import io
import json
import pickle
import re
import zlib
from typing import Any

from tandem_rlvr.data.reading.literals import unpacked
from tandem_rlvr.data.reading.text_files import Digits

EXACT = json.JSONDecoder(parse_float=Digits, parse_int=Digits, parse_constant=Digits, strict=False)
COMPRESSED = re.compile(r"e[AFJN][A-Za-z0-9+/]{10,}={0,2}")  # base64 of zlib's header
MOST_UNPACKED_BYTES = 1 << 30


class PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def opened(cell: Any) -> Any:
    """Return the value that is packed in the cell. A cell that is not packed is returned as it is."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if COMPRESSED.fullmatch(text):
        return opened(_unpickled(text))
    if re.match(r"""[\[{\s]*["\]]""", text) and text.startswith(("[", "{")):
        try:
            return EXACT.decode(text)
        except (ValueError, RecursionError) as error:
            if not text.startswith('["'):  # Python prints a text that holds an apostrophe so, too
                raise ValueError(f"its tests are not valid JSON ({error}).") from error
            return unpacked(f"['',{text[1:]}")[1:]
    return unpacked(cell)


def _unpickled(text: str) -> Any:
    try:
        inflater = zlib.decompressobj()
        raw = inflater.decompress(base64.b64decode(text), MOST_UNPACKED_BYTES)
        if inflater.unconsumed_tail:
            raise ValueError(f"they are over {MOST_UNPACKED_BYTES >> 30} GiB")
        return PlainData(io.BytesIO(raw)).load()
    except Exception as error:  # a damaged pickle can raise any kind
        raise ValueError(f"its compressed tests cannot be read ({error}).") from error


def json_text(value: Any) -> str:
    """Return the value as one line of JSON, with each number as it was written."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(str(key))}: {json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(json_text, value))}]"
    return str(value) if isinstance(value, Digits) else json.dumps(value, default=str)
