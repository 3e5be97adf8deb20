"""A problem, an answer and a worked solution from a row's cells, with all that is doubtful about them."""

import math
import re
from collections.abc import Callable
from typing import Any

from tandem_rlvr.grading.extract import final_answer
from tandem_rlvr.models import Messages
from tandem_rlvr.problems.columns import plain_name
from tandem_rlvr.problems.problem import as_chat
from tandem_rlvr.problems.spreadsheets import Mangled

MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
SPREADSHEET_DATE = re.compile(rf"\d{{1,2}}-(?:{MONTHS})|(?:{MONTHS})-\d\d")
LOST_BACKSLASH = re.compile("[\b\f]|\t(?=imes|ext|heta)")  # JSON read the start of \boxed, \frac or \times as an escape
MARKED_RESULT = re.compile(r"(?:^|\s)####[ \t]*([^\n]*)\Z")  # as GSM8K ends a solution
LONGEST_PLAIN_ANSWER = 400  # digits and spaces aside, as a number may be of any length
MOST_WORDS_IN_AN_ANSWER = 15


def is_blank(value: Any) -> bool:
    return (
        value is None
        or (isinstance(value, str) and not value.strip())
        or (isinstance(value, float) and math.isnan(value))
    )


def agreed(row: dict[str, Any], columns: list[str], read: Callable[..., Any], kind: str, doubts: list[str]) -> Any:
    """What the columns hold, or None. `read` adds to `doubts`, and raises ValueError if a cell has no value to give."""
    values = []
    for column in columns:
        if isinstance(row[column], Mangled):
            raise ValueError(f"the {kind} is lost, as {row[column]}. Format the column as text and enter it again.")
        if not is_blank(row[column]):
            values.append(read(row[column], doubts))
    if any(value != values[0] for value in values):
        doubts.append(f"columns {columns} hold different {kind}s. Choose with tandem data convert --{kind}-column.")
    return values[0] if values else None


def messages_of(cell: Any, doubts: list[str]) -> Messages:
    if isinstance(cell, str):
        return as_chat(_clean(cell))
    if (
        isinstance(cell, list)
        and cell
        and all(isinstance(turn, dict) and isinstance(turn.get("content"), str) and "role" in turn for turn in cell)
    ):
        if cell[-1]["role"] != "user":
            doubts.append("the chat does not end with a user's message, so it may give the answer away.")
        return [{"role": turn["role"], "content": turn["content"]} for turn in cell]
    raise ValueError(f"the problem is neither text nor a list of chat messages: {str(cell)[:60]!r}")


def answer_of(cell: Any, doubts: list[str]) -> str:
    if isinstance(cell, dict):
        if "ground_truth" not in cell:
            raise ValueError(f"the answer is an object without a ground_truth: {str(cell)[:60]}")
        return answer_of(cell["ground_truth"], doubts)
    if isinstance(cell, list):
        if len(cell) > 1:
            doubts.append(f"the answer lists {len(cell)} items, which may be alternatives or parts. Give one text.")
        return ", ".join(answer_of(item, doubts) for item in cell)
    text = "" if is_blank(cell) else _clean(str(cell))
    marked, boxed = MARKED_RESULT.search(text), final_answer(text)
    if marked:
        text = re.sub(r"^-?\d{1,3}(,\d{3})+(\.\d+)?$", lambda number: number[0].replace(",", ""), marked[1])
    elif boxed:
        text = boxed
    elif _is_prose(text):
        doubts.append(r"the answer reads as a worked solution, and has no \boxed{} or #### to mark its result.")
    if LOST_BACKSLASH.search(text if marked or boxed else str(cell or "")):
        doubts.append(f"the answer {cell!r:.60} holds what is left of a LaTeX command. In JSON, double each backslash.")
    if SPREADSHEET_DATE.fullmatch(text):
        doubts.append(f"the answer {text} looks like a fraction that a spreadsheet turned into a date.")
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def answer_text(cell: Any) -> str:
    """Raises ValueError on any doubt."""
    doubts: list[str] = []
    answer = answer_of(cell, doubts)
    if doubts:
        raise ValueError(" Also, ".join(doubts))
    return answer


def solution_of(row: dict[str, Any], answer_columns: list[str], extra: dict[str, Any]) -> str | None:
    """A `solution` column; else an answer that is worked out, as in GSM8K and in verl's copy of it."""
    named = [cell for name, cell in (*row.items(), *extra.items()) if plain_name(name) in ("solution", "solutions")]
    answers = [*(row[column] for column in answer_columns), extra.get("answer")]
    worked = [cell for cell in answers if isinstance(cell, str) and (MARKED_RESULT.search(cell) or final_answer(cell))]
    texts = (cell[0] if isinstance(cell, list) and cell else cell for cell in named + worked)
    return next((_clean(text) for text in texts if isinstance(text, str) and text.strip()), None)


def _is_prose(text: str) -> bool:
    words = re.findall(r"(?<![\\{\w])[A-Za-z]{2,}[ ,.]", text)
    return len(words) > MOST_WORDS_IN_AN_ANSWER or len(re.sub(r"[\d\s]", "", text)) > LONGEST_PLAIN_ANSWER


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
