"""Reading the rows of CSV, TSV and xlsx files, whose header may lie below a title."""

import csv
import datetime
import io
import math
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.columns import ReadOptions, columns_of_any_task, find_columns, missing_columns
from tandem_rlvr.data.reading.text_files import FileRow, Unreadable, read_text

HEADER_SEARCH_ROWS = 50
DECIMAL_COMMA = re.compile(
    r"[-+$\u20ac]? ?\d+(?:[. \u00a0\u202f]\d{3})*,\d+(?:[eE][-+]?\d+)?(?:\s?[^\d\s,][^\d,]{0,11})?"
)
POINTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
Cells = tuple[str, list[Any]]  # where a row is, and its values
HeaderTest = Callable[[list[Any]], bool]


class Mangled(str):
    """A stand-in for a cell whose text the spreadsheet has lost. Its own text says what happened to the cell."""


class WithLocalMarks(str):
    """A number in a file with semicolons, in which a comma may be the decimal mark and a point may group thousands."""


def csv_rows(path: Path, options: ReadOptions) -> Iterator[FileRow]:
    text = read_text(path, options.encoding)
    csv.field_size_limit(sys.maxsize)
    heads = {mark: list(islice(_csv_cells(path, text, mark, strict=False), HEADER_SEARCH_ROWS)) for mark in ",;\t|"}
    is_header = _header_test(heads.values(), options)
    found = {mark: at for mark, head in heads.items() if (at := _header_position(head, is_header)) is not None}
    if not found:
        raise _no_header(path, [row for head in heads.values() for row in head[:5]], options)
    delimiter = max(found, key=lambda mark: len(heads[mark][found[mark]][1]) > 1)  # any splits a lone column
    below = islice(_csv_cells(path, text, delimiter, strict=True), found[delimiter] + 1, None)
    fewest = min((len(cells) for _, cells in below if "".join(cells).strip()), default=1)
    rows = _below_header(path, _csv_cells(path, text, delimiter, strict=True), options, is_header, fewest)
    return _with_local_numbers_marked(list(rows)) if delimiter == ";" and len(heads[";"][found[";"]][1]) > 1 else rows


def _with_local_numbers_marked(rows: list[FileRow]) -> Iterator[FileRow]:
    """Mark the numbers whose separators are ambiguous.

    `1.234` is so only if the file also has a number with a comma.
    """
    has_commas = any(DECIMAL_COMMA.fullmatch(cell.strip()) for _, row in rows for cell in row.values())
    for place, row in rows:
        for name, cell in row.items() if has_commas else ():
            if DECIMAL_COMMA.fullmatch(cell.strip()) or POINTED_THOUSANDS.fullmatch(cell.strip()):
                row[name] = WithLocalMarks(cell)
        yield place, row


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


def xlsx_rows(path: Path, options: ReadOptions) -> Iterator[FileRow]:
    try:
        yield from _workbook_rows(path, options)
    # openpyxl has no error of its own, and XML's is a SyntaxError.
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise TandemError(f"{path} is no xlsx workbook, or a damaged one: {error}") from error


def _workbook_rows(path: Path, options: ReadOptions) -> Iterator[FileRow]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:  # read row by row, a sheet would lose the raised text that it holds itself
        raised = any(b"vertAlign" in archive.read(name) for name in archive.namelist() if "/worksheets/" in name)
    workbook = openpyxl.load_workbook(path, read_only=not raised, data_only=True, rich_text=True)
    try:
        if options.sheet and options.sheet not in workbook.sheetnames:
            raise TandemError(f"{path} has no sheet {options.sheet!r}, only {', '.join(workbook.sheetnames)}.")
        sheets = [sheet for sheet in workbook.worksheets if options.sheet in (None, sheet.title)]
        heads = [list(islice(_sheet_cells(sheet), HEADER_SEARCH_ROWS)) for sheet in sheets]
        is_header = _header_test(heads, options)
        usable = [s for s, head in zip(sheets, heads, strict=True) if _header_position(head, is_header) is not None]
        if not usable:
            raise _no_header(path, heads[0], options)
        if len(usable) > 1:
            names = ", ".join(sheet.title for sheet in usable)
            raise TandemError(f"{path} has problems on several sheets ({names}). Use tandem data convert --sheet.")
        yield from _below_header(path, _sheet_cells(usable[0]), options, is_header)
    finally:
        workbook.close()


def _sheet_cells(sheet: Any) -> Iterator[Cells]:
    if sheet.parent.read_only:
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
        return _number_text(value, cell.number_format)
    runs = value if isinstance(value, list) else ["" if value is None else value]
    return "".join(map(_run_text, runs)).replace("_x000D_", "")


def _number_text(value: float, number_format: str) -> str:
    """Return a cell's number with all its stored digits, as a percentage or a fraction if the cell shows it as one."""
    codes = re.sub(r'"[^"]*"|\\.', "", number_format)
    if "%" in number_format:
        return f"{value * 100 if '%' in codes else value:.15g}%"
    fraction = Fraction(value).limit_denominator(10**5)
    is_fraction = re.search(r"[?#]/", codes) and math.isclose(fraction, value, rel_tol=1e-14)
    return str(fraction) if is_fraction else f"{value:.15g}"


def _run_text(run: Any) -> str:
    mark = {"superscript": "^", "subscript": "_"}.get(run.font.vertAlign) if hasattr(run, "font") else None
    return str(run) if not mark else mark + (str(run) if len(str(run)) == 1 else f"{{{run}}}")


def _header_test(heads: Iterable[list[Cells]], options: ReadOptions) -> HeaderTest:
    """Return a function that says whether a row is a header, which is a row that names a problem and an answer.

    Any cell may say "question". So in a file without answers, only the first row that names a problem is a header, with
    any repeats of that row.
    """

    def names_both(cells: list[Any]) -> bool:
        return all(columns_of_any_task(tuple(cells), options))

    tops = [[cells for _, cells in head] for head in heads]
    if not options.answers_optional or any(names_both(cells) for top in tops for cells in top):
        return names_both
    firsts = [next((set(cells) for cells in top if find_columns(tuple(cells), options)[0]), None) for top in tops]
    return lambda cells: set(cells) in firsts or names_both(cells)


def _header_position(rows: list[Cells], is_header: HeaderTest) -> int | None:
    return next((at for at, (_, cells) in enumerate(rows) if is_header(cells)), None)


def _no_header(path: Path, rows: list[Cells], options: ReadOptions) -> TandemError:
    likeliest = max(
        (cells for _, cells in rows),
        key=lambda cells: (any(find_columns(tuple(cells), options)), len(cells)),
        default=[],
    )
    return TandemError(f"{path} has no header row: {missing_columns(likeliest, options)}")


def _below_header(
    path: Path, rows: Iterable[Cells], options: ReadOptions, is_header: HeaderTest, fewest_cells: int = 0
) -> Iterator[FileRow]:
    header: list[str] = []
    for place, cells in rows:
        # Files that were joined have a header each, whose columns may stand in another order.
        if is_header(cells):
            columns = columns_of_any_task(tuple(cells), options)
            columns = columns if all(columns) else find_columns(tuple(cells), options)
            header, last_used = cells, max(map(cells.index, columns[0] + columns[1]))
            for names in columns:
                if len(set(names)) < len(names):
                    raise TandemError(f"{path}, {place}: two columns are named {names[0]!r}.")
        elif not header:
            continue
        elif fewest_cells and _has_spilled(cells, len(header), last_used, fewest_cells):
            cause = f"{len(cells)} cells under a header of {len(header)}. Quote cells that hold the delimiter."
            yield place, Unreadable(cause)
        else:
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def _has_spilled(cells: list[str], width: int, last_used: int, fewest_cells: int) -> bool:
    """Say whether an unquoted delimiter has pushed some of a row's text into the wrong cells.

    One blank cell too many is harmless, unless only some rows have it and a spare column may have taken the text.
    """
    pushed_on = len(cells) > max(width, fewest_cells) and "".join(cells[last_used + 1 :]).strip()
    return bool(pushed_on or "".join(cells[width:]).strip())
