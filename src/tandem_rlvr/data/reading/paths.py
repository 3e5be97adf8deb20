"""Reading cells that lie inside other cells, by dotted paths such as `info.tests.0`."""

from typing import Any

from tandem_rlvr.data.reading.columns import NESTED_COLUMNS, ReadOptions
from tandem_rlvr.data.reading.packed import opened


def with_nested_columns(row: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Give the row a column for each path that the user has chosen, and for each that a public set is known to use."""
    lifted = {}
    for path in (options.problem_column, options.answer_column):
        if path and path not in row and path.partition(".")[0] in row:
            if (cell := _at(row, path)) is None:
                raise ValueError(f"it has nothing at {path}.")
            lifted[path] = cell
    for path, column in NESTED_COLUMNS.items():
        if path.partition(".")[0] in row and column not in row and (cell := _at(row, path)) is not None:
            lifted[column] = cell
    return row | lifted if lifted else row


def _at(cell: Any, path: str) -> Any:
    for step in path.split("."):
        cell = opened(cell)
        if isinstance(cell, list) and step.removeprefix("-").isdigit():
            cell = cell[int(step)] if -len(cell) <= int(step) < len(cell) else None
        else:
            cell = cell.get(step) if isinstance(cell, dict) else None
    return cell
