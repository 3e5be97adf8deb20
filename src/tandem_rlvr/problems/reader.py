"""The one reader of problems, behind conversion, training and evaluation."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tandem_rlvr.errors import TandemError
from tandem_rlvr.problems import cells
from tandem_rlvr.problems.columns import ReadOptions, find_columns, missing_columns
from tandem_rlvr.problems.problem import Problem, as_chat
from tandem_rlvr.problems.tables import Checked, read_rows
from tandem_rlvr.problems.text_files import Row, Unreadable

READER_RULE = 2  # raise it with any change that can alter a problem or a gold that was read before
AS_FOUND = ReadOptions()
AS_PUBLISHED = ReadOptions(odd_rows="keep")
SHOWN_ROWS, SHOWN_ROWS_IF_ALL_ARE_ODD = 200, 5
Read = TypeVar("Read")


class OddRows(TandemError):
    def __init__(self, lines: list[str]) -> None:
        remedy = "Mend these rows, or leave them out with DROP_ODD_ROWS=1 or --drop-odd-rows."
        super().__init__("\n".join([*lines, remedy]))
        self.lines = lines


@dataclass
class ProblemFile:
    name: str
    keeps_odd_rows: bool = False
    problems: list[Problem] = field(default_factory=list)
    empty_answers: list[str] = field(default_factory=list)  # the places of rows that were left out
    odd_rows: list[str] = field(default_factory=list)  # each one's place and faults


def read_problems(source: str, usual_split: str = "train", drop_odd_rows: bool = False) -> list[Problem]:
    file = read_problem_file(source, ReadOptions(odd_rows="drop" if drop_odd_rows else "refuse"), usual_split)
    if file.empty_answers:
        print(f"note: {source}: left out for an empty answer: {listed(file.empty_answers)}", file=sys.stderr)
    if file.odd_rows:
        print("\n".join([f"note: left out {len(file.odd_rows):,} odd row(s):", *_lines(file)]), file=sys.stderr)
    return file.problems


def read_together(readers: Iterable[Callable[[], Read]]) -> list[Read]:
    """Each reader's result. One error lists the odd rows of them all."""
    results, lines = [], []
    for read in readers:
        try:
            results.append(read())
        except OddRows as error:
            lines += error.lines
    if lines:
        raise OddRows(list(dict.fromkeys(lines)))
    return results


def listed(places: Sequence[str], most: int = 10) -> str:
    return ", ".join(places[:most]) + (f" and {len(places) - most} more" if len(places) > most else "")


def read_problem_file(source: str, options: ReadOptions = AS_FOUND, usual_split: str = "train") -> ProblemFile:
    return problems_from_rows(source, read_rows(source, options, usual_split), options)


def problems_from_rows(source: str, rows: Iterable[Row], options: ReadOptions = AS_FOUND) -> ProblemFile:
    file, default_name = ProblemFile(source, options.odd_rows == "keep"), set_name(source)
    for place, row in rows:
        if not isinstance(row, Unreadable) and all(map(cells.is_blank, row.values())):
            continue
        problem, faults = _read_row(row, options)
        if faults:
            file.odd_rows.append(f"{place}: {' Also, '.join(faults)}")
            if not file.keeps_odd_rows:
                continue
        if problem is None:
            raise TandemError(f"{source}, {file.odd_rows[-1]}")  # a published set must be whole
        if not problem.answer:
            file.empty_answers.append(place)
            continue
        index = len(file.problems) if problem.index < 0 else problem.index
        file.problems.append(replace(problem, source=problem.source or default_name, index=index, place=place))
    if file.odd_rows and not file.problems:
        raise TandemError(
            "\n".join([*_lines(file, SHOWN_ROWS_IF_ALL_ARE_ODD), "The file has no row that can be used."])
        )
    if file.odd_rows and options.odd_rows == "refuse":
        raise OddRows(_lines(file))
    if not file.problems:
        raise TandemError(f"{source} holds no problem with an answer.")
    return file


def _read_row(row: dict[str, Any], options: ReadOptions) -> tuple[Problem | None, list[str]]:
    """The row's problem, if it has one, and all its faults. A source or index that the row lacks is "" or -1."""
    if isinstance(row, Unreadable):
        return None, [row.cause]
    problem_columns, answer_columns = find_columns(tuple(row), options)
    if not (problem_columns and answer_columns):
        return None, [missing_columns(row, options)]
    faults: list[str] = []
    values = []
    for columns, read, kind in (
        (problem_columns, cells.messages_of, "problem"),
        (answer_columns, _final_answer if isinstance(row, Checked) else cells.answer_of, "answer"),
    ):
        try:
            values.append(cells.agreed(row, columns, read, kind, faults))
        except ValueError as error:
            faults.append(str(error))
    if len(values) < 2:
        return None, faults
    messages, answer = values
    if answer and not messages:
        faults.append("it has an answer but no problem.")
    extra = row["extra_info"] if isinstance(row.get("extra_info"), dict) else {}
    problem = Problem(
        source=str(row.get("data_source") or ""),
        index=int(extra["index"]) if str(extra.get("index")).isdecimal() else -1,
        messages=messages or as_chat(""),
        answer=answer or "",
        subset=extra.get("subset"),
        solution=cells.solution_of(row, answer_columns, extra),
    )
    return problem, [] if isinstance(row, Checked) else faults


def _final_answer(cell: Any, doubts: list[str]) -> str:
    return str(cell["ground_truth"] if isinstance(cell, dict) else cell)


def _lines(file: ProblemFile, most: int = SHOWN_ROWS) -> list[str]:
    lines = [f"{file.name}, {row}" for row in file.odd_rows[:most]]
    return lines + ([f"{file.name}: and {more:,} more"] if (more := len(file.odd_rows) - len(lines)) else [])


def set_name(source: str) -> str:
    """A file's name; for `aime24/test.parquet` its folder's."""
    path = Path(source.split(":")[0] if not Path(source).exists() else source)
    return path.absolute().parent.name if path.name == "test.parquet" else path.stem
