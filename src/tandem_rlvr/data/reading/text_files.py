"""Decoding a text file, and reading JSON from one, as people save them."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import chardet

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.data.reading.columns import PATH_ROOTS, ReadOptions, columns_of_any_task

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Numbers stay as they were written, and a raw tab inside a string is let through.


class Digits(str):
    """A number, kept as the text that was written, since conversion to a float could change a gold answer."""


JSON = json.JSONDecoder(parse_float=Digits, parse_int=Digits, parse_constant=lambda name: None, strict=False)
# Numbers stay numbers, but for an integer that is too long for Python to print.
JSON_WITH_NUMBERS = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 4000 else text, strict=False)
ONE_DOCUMENT = re.compile(r"\[|\{\s*\n")
GAP = re.compile(r"[\s,\ufeff]*")
RECORD = re.compile(r'\S.*(?:\n+[ \t]*["}\]].*)*')  # a line, with the fields and closing brackets below it


class Unreadable(dict[str, Any]):
    """A stand-in for a row that could not be split into cells, so that the rows after it are still read."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


FileRow = tuple[str, dict[str, Any]]  # where it is, and its cells


def encoding_of(raw: bytes, name: str, given: str | None) -> str:
    if given:
        try:
            "a".encode(given)
        except LookupError as error:
            raise TandemError(f"There is no encoding named {given}.") from error
        return given
    found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS, no_match_encoding="utf-8")
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    if encoding == "cp1252" and not raw.isascii():
        note(f"{name} is not UTF-8, and is read as Windows-1252. If it is neither, give --encoding.")
    return "utf-8" if encoding == "cp1252" and raw.isascii() else encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    raw = path.read_bytes()
    try:
        text = raw.decode(encoding_of(raw, str(path), encoding))
    except UnicodeDecodeError as error:
        raise undecodable(str(path), raw.count(b"\n", 0, error.start) + 1, error) from error
    # Files that were joined have a byte-order mark each.
    return re.sub(r"\r\r?\n?", "\n", text).replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")


def undecodable(name: str, line: int, error: UnicodeDecodeError) -> TandemError:
    return TandemError(f"{name}, line {line}: the text is not {error.encoding}. Save it as UTF-8, or give --encoding.")


def all_readable(rows: Iterable[FileRow], name: str) -> Iterator[FileRow]:
    for place, row in rows:
        if isinstance(row, Unreadable):
            raise TandemError(f"{name}, {place}: {row.cause}")
        yield place, row


def json_rows(text: str, name: str, keep_numbers_as_text: bool = True) -> Iterator[FileRow]:
    """Yield the rows of JSON Lines, of an array, of an object that holds one array, or of an object of columns."""
    values = _json_values(text, name, JSON if keep_numbers_as_text else JSON_WITH_NUMBERS)
    first, second = next(values, None), next(values, None)
    if first and not second and (items := _items(first[1])) is not None:
        rows: Any = ((f"item {number}", item) for number, item in enumerate(items, 1))
    else:
        rows = ((f"line {line}", value) for part in (filter(None, (first, second)), values) for line, value in part)
    for place, value in rows:
        if isinstance(value, list) and value and isinstance(value[-1], dict) and "ground_truth" in value[-1]:
            value = {"messages": value[:-1], "ground_truth": value[-1]["ground_truth"]}  # as Open-Reasoner-Zero's
        elif not isinstance(value, dict):
            value = _no_object(value)
        yield place, value


def json_line(line: str) -> Iterator[dict[str, Any]]:
    """Yield the rows on one line, with numbers parsed. Files that were joined may have two rows on a line."""
    end = 0
    while (start := GAP.match(line, end).end()) < len(line):  # type: ignore[union-attr]
        try:
            value, end = JSON_WITH_NUMBERS.raw_decode(line, start)
        except (json.JSONDecodeError, RecursionError) as error:
            yield Unreadable(f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')}).")
            return
        yield value if isinstance(value, dict) else _no_object(value)


def _no_object(value: Any) -> Unreadable:
    return Unreadable(f"expected an object with named fields, not {str(value)[:40]!r}.")


def _json_values(text: str, name: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    end, counted, line, damaged = 0, 0, 1, False
    while (start := GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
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
    statements, checks = columns_of_any_task(tuple(document), ReadOptions())
    if checks and any(isinstance(document[name], str) or name in PATH_ROOTS for name in statements):
        return None  # one row, whose lists are its own
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list):  # as pandas writes with orient="split"
        fits = (isinstance(row, list) and len(row) == len(names) for row in rows)
        return [
            dict(zip(map(str, names), row, strict=True)) if fit else row for row, fit in zip(rows, fits, strict=True)
        ]
    values = list(document.values())
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    tables = [v for v in lists if v[0].keys().isdisjoint({"role", "from"})]
    if len(tables) == 1:
        return tables[0]
    is_one_column = len(values) == 1 and isinstance(values[0], list) and all(isinstance(v, str) for v in values[0])
    if is_one_column or (len(values) > 1 and all(isinstance(v, list) and len(v) == len(values[0]) for v in values)):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) for v in values):
        if all(key.isdigit() for v in values for key in v):  # as pandas writes by default
            return [{column: cells.get(key) for column, cells in document.items()} for key in values[0]]
        return values
    return None
