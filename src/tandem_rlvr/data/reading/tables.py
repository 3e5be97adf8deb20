"""Reading rows from a file of any supported format, or from a data set on the Hub."""

import json
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading import hub, spreadsheets
from tandem_rlvr.data.reading.columns import ReadOptions
from tandem_rlvr.data.reading.parquet import CHECKED_MARK, HUB_COMMITS
from tandem_rlvr.data.reading.text_files import Digits, FileRow, json_rows, read_text
from tandem_rlvr.runs import upgrade

MAX_BYTES = 2 << 30
SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".xlsx")
SHORT_FLOATS = {"halffloat": 2**11, "float": 2**24}  # and the last integer that each holds exactly
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?::[\w.-]+){0,2}")


class Checked(dict[str, Any]):
    """A row that this package wrote. It was checked when it was first read, and is not checked again."""


def is_on_hub(source: str) -> bool:
    """Say whether the source names a data set on the Hub, and not a file."""
    path = Path(source).expanduser()
    return not path.exists() and path.suffix.lower() not in SUFFIXES and bool(HUB_ID.fullmatch(source))


def read_rows(source: str, options: ReadOptions, usual_split: str) -> Iterator[FileRow]:
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if is_on_hub(source):
        return hub_rows(source, usual_split)
    if not path.is_file():
        raise TandemError(f"Problem file {source} {'is a folder' if path.is_dir() else 'was not found'}.")
    if suffix not in SUFFIXES:
        raise TandemError(f"{source}: cannot read {suffix or 'a file without a suffix'}. Use {', '.join(SUFFIXES)}.")
    _require_within_limit(path, path.stat().st_size)
    if suffix == ".parquet":
        return _parquet_rows(path)
    if suffix == ".xlsx":
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _require_within_limit(path, sum(member.file_size for member in archive.infolist()))
        return spreadsheets.xlsx_rows(path, options)
    if suffix in (".csv", ".tsv", ".txt"):
        return spreadsheets.csv_rows(path, options)
    return json_rows(read_text(path, options.encoding), source)


def _require_within_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TandemError(f"{path} holds {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES >> 30} GiB. Split it.")


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        _require_within_limit(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        is_ours = CHECKED_MARK in (file.schema_arrow.metadata or {}) or upgrade.is_unmarked_copy(path)
        kind = Checked if is_ours else dict
        hub.note_commits(json.loads((file.schema_arrow.metadata or {}).get(HUB_COMMITS, "{}")))
        rows = (kind(row) for batch in file.iter_batches() for row in _arrow_rows(batch))
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise TandemError(f"{path} is no readable parquet file: {error}") from error


def _arrow_rows(batch: Any) -> Iterator[dict[str, Any]]:
    unclear = [column for column in batch.schema if re.search("float|binary", str(column.type))]
    for row in batch.to_pylist():
        yield row | {column.name: _as_entered(row[column.name], column.type) for column in unclear}


def _as_entered(value: Any, kind: Any) -> Any:
    """Return a parquet value as it was entered: bytes as text, and a 16- or 32-bit float without spurious digits."""
    if isinstance(value, dict):
        return {name: _as_entered(part, kind.field(name).type) for name, part in value.items()}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_entered(item, kind.value_type) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")  # a row with a lost character is odd
    if str(kind) in SHORT_FLOATS and value is not None and math.isfinite(value):
        if abs(value) > SHORT_FLOATS[str(kind)]:
            return spreadsheets.Mangled(f"a float of {kind.bit_width} bits cannot hold all its digits ({value:.0f})")
        return Digits(kind.to_pandas_dtype()(value))
    return value


def hub_rows(source: str, usual_split: str, only: tuple[str, str] | None = None) -> Iterator[FileRow]:
    """Yield the rows of `owner/name`, `owner/name:split` or `owner/name:config:split`.

    If `only` is given, it names a column and the value that a row must have in that column.
    """
    import pyarrow.compute as pc

    (name, _, split), splits = hub.parts_of(source), hub.splits_of(source)
    split = split or (next(iter(splits)) if len(splits) == 1 or usual_split == "first" else usual_split)
    if split not in splits:
        raise TandemError(f"{name} has no split {split!r}. Write {name}:SPLIT with one of {', '.join(splits)}.")
    batches = splits[split].with_format("arrow").iter(1000)
    if only:
        batches = (batch.filter(pc.field(only[0]) == only[1]) for batch in batches)
    else:
        _require_within_limit(Path(source), splits[split].data.nbytes)
    rows = (row for batch in batches for row in _arrow_rows(batch))
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
