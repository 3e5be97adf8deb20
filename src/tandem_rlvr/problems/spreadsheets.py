"""Rows of CSV, TSV and xlsx files, whose header may lie below a title."""

import csv
import datetime
import io
import sys
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.problems.columns import ReadOptions, find_columns, missing_columns
from tandem_rlvr.problems.text_files import Row, Unreadable, read_text

HEADER_SEARCH_ROWS = 50
Cells = tuple[str, list[Any]]  # where a row is, and its values


class Mangled(str):
    """Stands for a cell whose text the spreadsheet has lost. Holds what happened to it."""


def csv_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    text = read_text(path, options.encoding)
    csv.field_size_limit(sys.maxsize)
    heads = {mark: list(islice(_csv_cells(path, text, mark, strict=False), HEADER_SEARCH_ROWS)) for mark in ",;\t|"}
    for delimiter, head in heads.items():
        if _header_position(head, options) is not None:
            return _below_header(path, _csv_cells(path, text, delimiter, strict=True), options)
    raise _no_header(path, [row for head in heads.values() for row in head[:5]], options)


def _csv_cells(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Cells]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise TandemError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). Double each quote inside a cell."
        ) from error


def xlsx_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise TandemError(f"{path} is no xlsx workbook: {error}") from error
    try:
        if options.sheet and options.sheet not in workbook.sheetnames:
            raise TandemError(f"{path} has no sheet {options.sheet!r}, only {', '.join(workbook.sheetnames)}.")
        sheets = [sheet for sheet in workbook.worksheets if options.sheet in (None, sheet.title)]
        heads = [list(islice(_sheet_cells(sheet), HEADER_SEARCH_ROWS)) for sheet in sheets]
        usable = [s for s, head in zip(sheets, heads, strict=True) if _header_position(head, options) is not None]
        if not usable:
            raise _no_header(path, heads[0], options)
        if len(usable) > 1:
            names = ", ".join(sheet.title for sheet in usable)
            raise TandemError(f"{path} has problems on several sheets ({names}). Use tandem data convert --sheet.")
        yield from _below_header(path, _sheet_cells(usable[0]), options)
    finally:
        workbook.close()


def _sheet_cells(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut the sheet short
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield f"row {number}", [_cell_text(cell) for cell in cells]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Mangled(f"the spreadsheet turned it into a date or time ({value})")
    if cell.data_type == "e":
        return Mangled(f"it holds the spreadsheet error {value}")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) >= 1e15 and "E" not in cell.number_format:
            return Mangled(f"the spreadsheet keeps only 15 digits of this number ({value})")
        return f"{value * 100:.15g}%" if "%" in cell.number_format else f"{value:.15g}"
    return "" if value is None else str(value).replace("_x000D_", "")


def _header_position(rows: list[Cells], options: ReadOptions) -> int | None:
    return next((at for at, (_, cells) in enumerate(rows) if all(find_columns(tuple(cells), options))), None)


def _no_header(path: Path, rows: list[Cells], options: ReadOptions) -> TandemError:
    likeliest = max(
        (cells for _, cells in rows),
        key=lambda cells: (any(find_columns(tuple(cells), options)), len(cells)),
        default=[],
    )
    return TandemError(f"{path} has no header row: {missing_columns(likeliest, options)}")


def _below_header(path: Path, rows: Iterable[Cells], options: ReadOptions) -> Iterator[Row]:
    rows = iter(rows)
    place, header = next(row for row in rows if all(find_columns(tuple(row[1]), options)))
    for names in find_columns(tuple(header), options):
        if len(set(names)) < len(names):
            raise TandemError(f"{path}, {place}: two columns are named {names[0]!r}.")
    width = max(at for at, name in enumerate(header, 1) if name.strip())
    for place, cells in rows:
        if path.suffix.lower() != ".xlsx" and any(cell.strip() for cell in cells[max(width, len(header)) :]):
            yield (
                place,
                Unreadable(f"{len(cells)} cells under a header of {width}. Quote cells that hold the delimiter."),
            )
        elif cells != header:  # files that were joined repeat it
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))
