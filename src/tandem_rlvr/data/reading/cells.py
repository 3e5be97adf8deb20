"""Reading a problem, its answer and its worked solution from a row's cells, and noting what is doubtful about them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.data.reading.columns import ReadOptions, plain_name
from tandem_rlvr.data.reading.damage import with_backslashes
from tandem_rlvr.data.reading.literals import unpacked
from tandem_rlvr.data.reading.spreadsheets import Mangled, WithLocalMarks
from tandem_rlvr.tasks.math.grading.extract import ALTERNATIVES, box_spans, final_answer, final_boxes

RESULT_MARK = re.compile(r"(?<!\S)####(?!#)")  # as GSM8K ends a solution
ANSWER_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>\s*\Z", re.DOTALL)
ANSWER_LINE = re.compile(r"\nThe answer is: ?(\S[^\n]*?)\s*\Z")  # as MetaMathQA ends a solution
PROGRAM = re.compile(r"```|^\s*(?:def \w+\(|class \w+[:(]|import \w+$|#include|assert |print\()", re.MULTILINE)
TEMPLATE_MARK = re.compile(
    r"<[|\uff5c](?:im_start|start_header_id|user|User|assistant)[|\uff5c]>|\[INST\]|<start_of_turn>"
)
PICTURE_MARK = re.compile(
    r"<image[ _]?\d*>|<\|image\w*\|>|<img[ _]|!\[[^\]\n]{0,80}\]\((?:https?:|[^)\s]+\.(?:png|jpe?g))"
)
NEEDS_A_PICTURE = "needing an image, which a model here cannot be shown"
ROLES = {"human": "user", "gpt": "assistant"}
LONGEST_PLAIN_ANSWER = 400  # digits and spaces aside, as a number may be of any length
MOST_WORDS_IN_AN_ANSWER = 15


@dataclass
class Reading:
    """The doubts and remarks that arise while one row is read."""

    options: ReadOptions = field(default_factory=ReadOptions)
    doubts: list[str] = field(default_factory=list)  # each makes the row odd
    remarks: list[str] = field(default_factory=list)  # the row is kept, and listed under each
    unfit: str = ""  # why a sound row cannot be judged, and is left out
    is_latex: bool = True  # else a tab is a tab, and not what is left of \times


def is_blank(value: Any) -> bool:
    return (
        value is None
        or (isinstance(value, str) and not value.strip())
        or (isinstance(value, float) and math.isnan(value))
    )


def agreed(row: dict[str, Any], columns: list[str], read: Callable[..., Any], kind: str, reading: Reading) -> Any:
    """Return the value that the columns hold, or None. If they disagree, the row is in doubt.

    `read` turns a cell into its value, and raises ValueError if it cannot.
    """
    values = [read(whole(row[column], kind), reading) for column in columns if not is_blank(row[column])]
    if any(value != values[0] for value in values):
        remedy = f"Choose with tandem data convert --{kind}-column."
        reading.doubts.append(f"columns {columns} hold different {kind}s. {remedy}")
    return values[0] if values else None


def whole(cell: Any, kind: str) -> Any:
    if isinstance(cell, Mangled):
        raise ValueError(f"the {kind} is lost, as {cell}. Format the column as text and enter it again.")
    return cell


def question_of(cell: Any, reading: Reading) -> str | Messages:
    """Return the problem that a cell holds, as text or as a chat."""
    if isinstance(cell, str) and re.match(r"\s*(?:array\()?\[\s*\{", cell):
        cell = unpacked(cell)
    if isinstance(cell, str):
        return _clean(as_typed(cell, reading))
    turns = [_turn(turn) for turn in cell] if isinstance(cell, list) else []
    if not turns or not all(isinstance(part, str) for turn in turns for part in turn):
        raise ValueError(f"the problem is neither text nor a list of chat messages: {str(cell)[:60]!r}")
    if turns[-1][0] != "user":
        reading.doubts.append("the chat does not end with a user's message, so it may give the answer away.")
    return [{"role": role, "content": as_typed(content, reading)} for role, content in turns]


def _turn(turn: Any) -> tuple[Any, Any]:
    if not isinstance(turn, dict):
        return None, None
    if "role" in turn:
        content = turn.get("content")
        return turn["role"], "\n".join(map(_text_of_part, content)) if isinstance(content, list) else content
    return ROLES.get(str(turn.get("from")), turn.get("from")), turn.get("value")


def _text_of_part(part: Any) -> str:
    """Return the text of one part of a message, whose content is a list of parts as in OpenAI's API."""
    kind, text = (str(part.get("type")), part.get("text")) if isinstance(part, dict) else ("text", part)
    if "image" in kind:
        return "<image>"
    if not isinstance(text, str):
        raise ValueError(f"a part of its message is not text: {str(part)[:60]!r}")
    return text


def as_typed(text: str, reading: Reading) -> str:
    if mark := TEMPLATE_MARK.search(text):
        reading.doubts.append(
            f"its problem is already in a chat template ({mark[0]}). Give the plain text or the chat."
        )
    restored = with_backslashes(text) if reading.is_latex else text
    if restored == text:
        return text
    fate = "kept as published" if reading.options.as_published else "restored"
    reading.remarks.append(f"Problems in which a LaTeX command has lost its backslash ({fate})")
    return text if reading.options.as_published else restored


def answer_of(cell: Any, reading: Reading) -> str:
    whole(cell, "answer")
    if isinstance(cell, WithLocalMarks) and not reading.options.own_reward:
        reading.doubts.append(
            f"the answer {cell} may have a decimal comma or a point between thousands, as files with semicolons do. "
            "Write a number as 1234.5, and a list with a space after each comma."
        )
    if not reading.options.own_reward or str(cell).lstrip().startswith("{'ground_truth'"):
        cell = unpacked(cell)
    if isinstance(cell, dict):
        if "ground_truth" not in cell and cell.keys() != {"value"}:
            raise ValueError(f"the answer is an object without a ground_truth: {str(cell)[:60]}")
        return answer_of(cell.get("ground_truth", cell.get("value")), reading)
    if isinstance(cell, list):
        if len(cell) > 1:
            doubt = f"the answer lists {len(cell)} items, which may be alternatives or parts. Give one text."
            reading.doubts.append(doubt)
        return ", ".join(answer_of(item, reading) for item in cell)
    text = "" if is_blank(cell) else str(cell).replace("\r\n", "\n")
    result = marked_result(text)
    if result is None:
        result = _boxed_result(text, reading)
    if result is None and (marked := ANSWER_TAGS.search(text) or ANSWER_LINE.search(text)):
        result = marked[1]
    if result is None:
        result = text
        if PROGRAM.search(text) and not reading.options.own_reward:
            reading.doubts.append(
                "the answer is a program, and the row has no tests. Put those in a column named tests."
            )
        elif _is_prose(text):
            reading.doubts.append(
                r"the answer reads as a worked solution, and has no \boxed{} or #### to mark its result."
            )
    if with_backslashes(result, is_formula=True) != result or re.search("[\b\f]", result):
        doubt = f"the answer {result!r:.60} holds what is left of a LaTeX command. In JSON, double each backslash."
        reading.doubts.append(doubt)
    return re.sub(r"^(-?\d+)\.0$", r"\1", result.strip())


def marked_result(text: str) -> str | None:
    *before, result = RESULT_MARK.split(ANSWER_LINE.sub("", text).rstrip().rpartition("\n")[2])
    if not before:
        return None
    return result.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", result.strip()) else result


def _boxed_result(text: str, reading: Reading) -> str | None:
    """Return the content of a solution's last box, joined with any boxes right before it that are parts of one
    answer.
    """
    if not (result := final_answer(text)):
        return None
    contents = {text[start:end] for start, end in final_boxes(text)}
    if any(text[slice(*span)] not in contents for span in box_spans(text) if span):
        reading.remarks.append("Solutions that box different things (the last is taken)")
    if len(contents) == 1 or any(with_backslashes(each, is_formula=True) != each for each in contents):
        return ", ".join(contents)  # as they stand, with what JSON has left of a backslash
    return result.replace(ALTERNATIVES, ", ")


def solution_of(row: dict[str, Any], answer_columns: list[str], extra: dict[str, Any]) -> str | None:
    """Return the row's worked solution, from a `solution` column or else from an answer that is worked out, as in
    GSM8K.
    """
    named = [cell for name, cell in (*row.items(), *extra.items()) if plain_name(name) in ("solution", "solutions")]
    answers = [*(row[column] for column in answer_columns), extra.get("answer")]
    worked = [cell for cell in answers if isinstance(cell, str) and (marked_result(cell) or final_answer(cell))]
    texts = (cell[0] if isinstance(cell, list) and cell else cell for cell in named + worked)
    return next((_clean(with_backslashes(text)) for text in texts if isinstance(text, str) and text.strip()), None)


def _is_prose(text: str) -> bool:
    words = re.findall(r"(?<![\\{\w])[A-Za-z]{2,}[ ,.]", text)
    return len(words) > MOST_WORDS_IN_AN_ANSWER or len(re.sub(r"[\d\s]", "", text)) > LONGEST_PLAIN_ANSWER


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
