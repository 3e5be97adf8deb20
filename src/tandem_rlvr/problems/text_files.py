"""Decoding a text file, and reading JSON from one, as people save them."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError

BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# In Windows-1252 text, these suggest UTF-8 or another script's code page instead.
NOT_WESTERN = re.compile(rb"[\xc2-\xc3][\xa0-\xbf]|\xe2[\x80-\xbf]{2}|[\xa1-\xff]{4}|[a-z]\xd5[a-z]|[a-z]\x8e")
# Numbers stay as they were written, and a raw tab inside a string is let through.
JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda name: None, strict=False)
ONE_DOCUMENT = re.compile(r"\[|\{\s*\n")
RECORD = re.compile(r'\S.*(?:\n+[ \t]*["}\]].*)*')  # a line, with the fields and closing brackets below it


class Unreadable(dict[str, Any]):
    """Stands for a row that could not be split into cells, so that the rows after it are still read."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


Row = tuple[str, dict[str, Any]]  # where it is, and its cells


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(path.read_bytes(), str(path), encoding)


def decode(raw: bytes, name: str, encoding: str | None = None) -> str:
    try:
        text = raw.decode(encoding or _detect_encoding(raw, name))
    except UnicodeDecodeError as error:
        raise _unknown_encoding(raw, error.start, name) from error
    except LookupError as error:
        raise TandemError(f"There is no encoding named {encoding}.") from error
    return re.sub(r"\r\r?\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def _detect_encoding(raw: bytes, name: str) -> str:
    for mark, encoding in BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    head = raw[:4096]
    if head.count(0) > len(head) // 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        raw.decode()
    except UnicodeDecodeError as error:
        if NOT_WESTERN.search(raw):
            raise _unknown_encoding(raw, error.start, name) from error
        return "cp1252"
    return "utf-8"


def _unknown_encoding(raw: bytes, offset: int, name: str) -> TandemError:
    line = raw.count(b"\n", 0, offset) + 1
    return TandemError(f"{name}, line {line}: the encoding is unclear. Save the file as UTF-8, or give --encoding.")


def all_readable(rows: Iterable[Row], name: str) -> Iterator[Row]:
    for place, row in rows:
        if isinstance(row, Unreadable):
            raise TandemError(f"{name}, {place}: {row.cause}")
        yield place, row


def json_rows(text: str, name: str, keep_numbers_as_text: bool = True) -> Iterator[Row]:
    """Rows of JSON Lines, of an array, of an object that holds one array, or of an object of columns."""
    values = _json_values(text, name, JSON if keep_numbers_as_text else json.JSONDecoder(strict=False))
    first, second = next(values, None), next(values, None)
    if first and not second and (items := _items(first[1])) is not None:
        rows: Any = ((f"item {number}", item) for number, item in enumerate(items, 1))
    else:
        rows = ((f"line {line}", value) for part in (filter(None, (first, second)), values) for line, value in part)
    for place, value in rows:
        if not isinstance(value, dict):
            value = Unreadable(f"expected an object with named fields, not {str(value)[:40]!r}.")
        yield place, value


def _json_values(text: str, name: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    gap = re.compile(r"[\s,\ufeff]*")
    end, counted, line, damaged = 0, 0, 1, False
    while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        # Each error counts the lines before it, so after the first the decoder is given one record at a time.
        offset, part = (start, _record_at(text, start)) if damaged else (0, text)
        try:
            value, end = decoder.raw_decode(part, start - offset)
            end += offset
        except json.JSONDecodeError as error:
            if not end and ONE_DOCUMENT.match(text, start):
                raise TandemError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from error
            value, damaged = Unreadable(f"not valid JSON ({error.msg})."), True
            end = start + len(_record_at(text, start))
        except RecursionError as error:
            raise TandemError(f"{name}, line {line}: the JSON is nested too deeply.") from error
        yield line, value


def _record_at(text: str, start: int) -> str:
    return RECORD.match(text, start)[0]  # type: ignore[index]


def _items(document: Any) -> list[Any] | None:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    values = list(document.values())
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict) and "role" not in v[0]]
    if len(tables) == 1:
        return tables[0]
    if len(values) > 1 and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) for v in values):
        if all(key.isdigit() for v in values for key in v):  # as pandas writes by default
            return [{column: cells.get(key) for column, cells in document.items()} for key in values[0]]
        return values
    return None
