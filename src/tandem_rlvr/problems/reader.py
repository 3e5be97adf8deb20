"""The one reader of problems, behind conversion, training and evaluation."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.grading.extract import final_answer
from tandem_rlvr.models import Messages
from tandem_rlvr.problems.columns import ReadOptions, find_columns, missing_columns
from tandem_rlvr.problems.problem import Problem, as_chat
from tandem_rlvr.problems.spreadsheets import Mangled
from tandem_rlvr.problems.tables import read_rows
from tandem_rlvr.problems.text_files import Row

MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
SPREADSHEET_DATE = re.compile(rf"\d{{1,2}}-(?:{MONTHS})|(?:{MONTHS})-\d\d")
LOST_BACKSLASH = re.compile("[\b\f]|\t(?=imes|ext|heta)")  # JSON read the start of \boxed, \frac or \times as an escape
LONGEST_PLAIN_ANSWER = 400
AS_FOUND = ReadOptions()


@dataclass
class ProblemFile:
    name: str
    problems: list[Problem] = field(default_factory=list)
    empty_answers: list[str] = field(default_factory=list)  # the places of rows that were left out


def read_problems(source: str, usual_split: str = "train") -> list[Problem]:
    file = read_problem_file(source, AS_FOUND, usual_split)
    if file.empty_answers:
        print(f"note: {source}: left out for an empty answer: {listed(file.empty_answers)}", file=sys.stderr)
    return file.problems


def listed(places: Sequence[str], most: int = 10) -> str:
    return ", ".join(places[:most]) + (f" and {len(places) - most} more" if len(places) > most else "")


def read_problem_file(source: str, options: ReadOptions = AS_FOUND, usual_split: str = "train") -> ProblemFile:
    return problems_from_rows(source, read_rows(source, options, usual_split), options)


def problems_from_rows(source: str, rows: Iterable[Row], options: ReadOptions = AS_FOUND) -> ProblemFile:
    file, default_name = ProblemFile(source), set_name(source)
    for place, row in rows:
        if all(map(_is_blank, row.values())):
            continue
        try:
            problem_columns, answer_columns = find_columns(tuple(row), options)
            if not (problem_columns and answer_columns):
                raise ValueError(missing_columns(row, options))
            messages = _agreed(row, problem_columns, _messages, "problem")
            answer = _agreed(row, answer_columns, answer_text, "answer")
            if answer and not messages:
                raise ValueError("it has an answer but no problem.")
        except ValueError as error:
            raise TandemError(f"{source}, {place}: {error}") from None
        if not answer:
            file.empty_answers.append(place)
            continue
        extra = row["extra_info"] if isinstance(row.get("extra_info"), dict) else {}
        index = int(extra["index"]) if str(extra.get("index")).isdecimal() else len(file.problems)
        name = str(row.get("data_source") or default_name)
        file.problems.append(Problem(name, index, messages, answer, place, extra.get("subset")))
    if not file.problems:
        raise TandemError(f"{source} holds no problem with an answer.")
    return file


def set_name(source: str) -> str:
    """A file's name; for `aime24/test.parquet` its folder's."""
    path = Path(source.split(":")[0] if not Path(source).exists() else source)
    return path.absolute().parent.name if path.name == "test.parquet" else path.stem


def _is_blank(value: Any) -> bool:
    return (
        value is None
        or (isinstance(value, str) and not value.strip())
        or (isinstance(value, float) and math.isnan(value))
    )


def _agreed(row: dict[str, Any], columns: list[str], read: Callable[[Any], Any], kind: str) -> Any:
    values = []
    for column in columns:
        if isinstance(row[column], Mangled):
            raise ValueError(f"the {kind} is lost, as {row[column]}. Format the column as text and enter it again.")
        if not _is_blank(row[column]):
            values.append(read(row[column]))
    if any(value != values[0] for value in values):
        raise ValueError(f"columns {columns} hold different {kind}s. Choose with tandem data convert --{kind}-column.")
    return values[0] if values else None


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _messages(cell: Any) -> Messages:
    if isinstance(cell, str):
        return as_chat(_clean(cell))
    if (
        isinstance(cell, list)
        and cell
        and all(isinstance(turn, dict) and isinstance(turn.get("content"), str) and "role" in turn for turn in cell)
    ):
        if cell[-1]["role"] != "user":
            raise ValueError("the chat does not end with a user's message, so it may give the answer away.")
        return [{"role": turn["role"], "content": turn["content"]} for turn in cell]
    raise ValueError(f"the problem is neither text nor a list of chat messages: {str(cell)[:60]}")


def answer_text(cell: Any) -> str:
    if isinstance(cell, dict):
        if "ground_truth" not in cell:
            raise ValueError(f"the answer is an object without a ground_truth: {str(cell)[:60]}")
        return answer_text(cell["ground_truth"])
    if isinstance(cell, list):
        if len(cell) > 1:
            raise ValueError(f"the answer lists {len(cell)} items, which may be alternatives or parts. Give one text.")
        return answer_text(cell[0]) if cell else ""
    text = "" if _is_blank(cell) else _clean(str(cell))
    marked, boxed = re.search(r"(?:^|\s)####[ \t]*([^\n]*)\Z", text), final_answer(text)
    if marked:
        text = re.sub(r"^-?\d{1,3}(,\d{3})+(\.\d+)?$", lambda number: number[0].replace(",", ""), marked[1])
    elif boxed:
        text = boxed
    elif len(text) > LONGEST_PLAIN_ANSWER or len(re.findall(r"(?<![\\{\w])[A-Za-z]{2,}[ ,.]", text)) > 15:
        raise ValueError(r"the answer reads as a worked solution, and has no \boxed{} or #### to mark its result.")
    if LOST_BACKSLASH.search(text if marked or boxed else str(cell or "")):
        raise ValueError(
            f"the answer {cell!r:.60} holds what is left of a LaTeX command. In JSON, double each backslash."
        )
    if SPREADSHEET_DATE.fullmatch(text):
        raise ValueError(f"the answer {text} looks like a fraction that a spreadsheet turned into a date.")
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)
