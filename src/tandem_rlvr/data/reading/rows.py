"""Turning one row of a file into a problem."""

import json
import re
import sys
from dataclasses import replace
from math import isfinite
from typing import Any

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.data.reading import cells, choices, damage, other_tasks
from tandem_rlvr.data.reading.cells import Reading
from tandem_rlvr.data.reading.columns import (
    PICTURE,
    SETTING_NAMES,
    find_columns,
    gold_columns,
    label_columns,
    missing_columns,
    plain_name,
)
from tandem_rlvr.data.reading.parquet import COLUMNS, EXACT, TASK
from tandem_rlvr.data.reading.paths import with_nested_columns
from tandem_rlvr.data.reading.tables import Checked
from tandem_rlvr.data.reading.text_files import Digits, Unreadable
from tandem_rlvr.tasks import task as tasks
from tandem_rlvr.tasks.math.task import MATH_INSTRUCTION, prompt
from tandem_rlvr.tasks.own import OwnTask

NO_PICTURE = frozenset({"[]", "{}", "[none]", "['']", "none", "null", "nan", "no", "false", "0"})
WORDS_THAT_ANSWER = frozenset({"yes", "true", "false", "even", "odd", "impossible", "infinity", "undefined"})


def problem_of(row: dict[str, Any], reading: Reading) -> Problem | None:
    """Return the row's problem, or None with the cause among the doubts.

    A missing source is "", and a missing index -1.
    """
    if isinstance(row, Unreadable):
        reading.doubts.append(row.cause)
        return None
    try:
        row = with_nested_columns(row, reading.options)
    except (ValueError, RecursionError) as error:
        reading.doubts.append(str(error))
        return None
    problem_columns, answer_columns = find_columns(tuple(row), reading.options)
    if isinstance(row, Checked) and problem_columns and answer_columns and "prompt" in row and "reward_model" in row:
        stored = stored_problem(row)
        return reading.options.task.posed(stored) if reading.options.task else stored
    # A gold that the user has pointed at, or that their own reward reads, stays as it is.
    has_own_gold = problem_columns and answer_columns and (reading.options.own_reward or reading.options.answer_column)
    try:
        if reading.options.task:
            problem: Problem | None = _of_own_task(row, reading, reading.options.task)
        else:
            problem = None if has_own_gold else _of_another_task(row, reading)
    except (ValueError, RecursionError) as error:
        reading.doubts.append(str(error))
        return None
    if not problem and not (problem_columns and (answer_columns or reading.options.answers_optional)):
        reading.doubts.append(missing_columns(row, reading.options))
        return None
    if not (problem := problem or _of_maths(row, problem_columns, answer_columns, reading)):
        return None
    texts = [*(turn["content"] for turn in problem.messages), str(problem.answer), problem.source]
    if damage.HALF_A_CHARACTER.search("".join(filter(None, [*texts, problem.reference, problem.subset]))):
        reading.doubts.append("it holds half of a character, as when a text is cut inside an emoji.")
        return None
    if not (reading.options.as_published or reading.unfit) and _needs_a_picture(row, problem):
        reading.unfit = cells.NEEDS_A_PICTURE
    return problem


def _needs_a_picture(row: dict[str, Any], problem: Problem) -> bool:
    pictures = (cell for name, cell in row.items() if PICTURE.fullmatch(plain_name(name)) and not cells.is_blank(cell))
    has_one = any(str(cell).strip().casefold() not in NO_PICTURE for cell in pictures)
    return has_one or (problem.task == "math" and bool(cells.PICTURE_MARK.search(problem.question)))


def _of_own_task(row: dict[str, Any], reading: Reading, task: OwnTask) -> Problem:
    """Return the row as a problem of a user's own task. Its gold is optional, and may be any JSON value."""
    filled = {name: cell for name, cell in row.items() if not cells.is_blank(cell)}
    messages, columns = other_tasks.statement(filled, reading)
    golds = gold_columns(tuple(row), reading.options)
    values = [_gold_in(name, row[name]) for name in golds if name in filled]
    if any(value != values[0] for value in values):
        raise ValueError(f"its columns {' and '.join(golds)} disagree, and either could be the gold.")
    problem = task.posed(_with_details(row, messages, next(iter(values), None), columns, golds, task=""))
    reading.doubts += _signs_of_a_stray_row(problem.question)
    return problem


def _signs_of_a_stray_row(question: str) -> list[str]:
    if question.casefold().rstrip(":") in ("total", "totals", "subtotal", "grand total", "sum"):
        return [f"its problem is {question!r}, as in the last row of a spreadsheet."]
    return [f"its problem is {question!r}, as where a fenced block ends."] if question in ("```", "~~~") else []


def _gold_in(column: str, cell: Any) -> Any:
    is_in_verls_schema = plain_name(column) == "rewardmodel" and isinstance(cell, dict)
    return _as_json(cell.get("ground_truth") if is_in_verls_schema else cell)


def _of_another_task(row: dict[str, Any], reading: Reading) -> Problem | None:
    if (task := other_tasks.task_in(row)) == "math":
        return None
    messages, answer, reference, columns = other_tasks.read(task, row, reading)
    return replace(_with_details(row, messages, answer, columns, [], task), reference=reference)


def _of_maths(
    row: dict[str, Any], problem_columns: list[str], answer_columns: list[str], reading: Reading
) -> Problem | None:
    may_lack_answer = reading.options.answers_optional
    of_answer = replace(reading, doubts=[]) if may_lack_answer else reading
    try:
        messages = _messages(row, problem_columns, reading)
    except ValueError as error:
        reading.doubts.append(str(error))
        messages = False
    try:
        answer = _answer(row, answer_columns, of_answer)
    except ValueError as error:
        of_answer.doubts.append(str(error))
        answer = "" if may_lack_answer else None
    if messages is False or answer is None:
        return None
    problem = _with_details(row, messages or prompt(""), answer, problem_columns, answer_columns)
    if not reading.options.own_reward:
        of_answer.doubts += damage.doubts_about(answer, problem.question)
        if not reading.options.answer_column and _may_be_a_topic(answer, answer_columns, problem.question):
            of_answer.doubts.append(
                f"its {answer_columns[0]} column holds {answer[:40]!r}, which reads as a topic. If that is the answer, "
                "name the column 'answer', or use tandem data convert --answer-column."
            )
    if may_lack_answer and of_answer.doubts:
        reading.remarks.append("Answers that are in doubt (left out, and their problems kept)")
        problem = replace(problem, answer="")
    if may_lack_answer and not answer and not any(map(str.isalnum, problem.question)):
        reading.doubts.append(f"its problem is {problem.question[:20]!r}, without a letter or a digit.")
    reading.doubts += _signs_of_a_stray_row(problem.question)
    if answer and not messages:
        reading.doubts.append("it has an answer but no problem.")
    return problem


def _may_be_a_topic(answer: str, columns: list[str], question: str) -> bool:
    """Say whether the answer may really be a topic.

    A column named `label` or `target` often classifies its problems.
    """
    is_words = re.fullmatch(r"[^\W\d]{4,}(?:[ &,/-]+[^\W\d]+)*", answer) and answer.casefold() not in WORDS_THAT_ANSWER
    is_vague = bool(columns) and plain_name(columns[0]) in ("label", "target")
    return bool(is_words) and is_vague and answer.casefold() not in question.casefold()


def stored_problem(row: Checked) -> Problem:
    """Return the problem that `write_parquet` wrote as this row."""
    answer, extra = str(row["reward_model"]["ground_truth"]), row.get("extra_info") or {}
    problem = _with_details(row, list(row["prompt"]), answer, ["prompt"], ["reward_model"], extra.get(TASK) or "math")
    return replace(problem, **json.loads(extra.get(EXACT) or "{}"))


def _messages(row: dict[str, Any], columns: list[str], reading: Reading) -> Any:
    question = cells.agreed(row, columns, cells.question_of, "problem", reading)
    if isinstance(question, str):
        return prompt(_whole_statement(question, row, columns, reading))
    if not question or any("boxed" in turn["content"] for turn in question):
        return question
    fate = (
        "kept for your reward, but validation needs one" if reading.options.own_reward else "the instruction is added"
    )
    reading.remarks.append(rf"Chats that do not ask for a \boxed{{}} answer ({fate})")
    if reading.options.own_reward:
        return question
    return [*question[:-1], question[-1] | {"content": f"{question[-1]['content']} {MATH_INSTRUCTION}"}]


def _whole_statement(question: str, row: dict[str, Any], columns: list[str], reading: Reading) -> str:
    """Return the question together with the parts of the problem that the row keeps in other columns."""

    def texts(*names: str) -> list[str]:
        found = [row[name] for name in row if plain_name(name) in names and name not in columns]
        if any(isinstance(cell, dict | list) and cell for cell in found):
            raise ValueError(f"its {' or '.join(names)} is not text. Choose with tandem data convert --problem-column.")
        typed = (cells.as_typed(str(cell), reading).strip() for cell in found if cell and not cells.is_blank(cell))
        return [text for text in typed if text not in question]

    if reading.options.problem_column or reading.options.as_published:
        return question
    after = texts("input") if plain_name(columns[0]) == "instruction" else []
    statement = "\n\n".join([*texts(*SETTING_NAMES), question, *after])
    if options := choices.options_of(row):
        statement = choices.with_options(statement, options)
    if statement != question:
        reading.remarks.append("Problems with a setting or options in other columns (joined)")
    return statement


def _answer(row: dict[str, Any], columns: list[str], reading: Reading) -> Any:
    answer = cells.agreed(row, columns, cells.answer_of, "answer", reading) or ""
    if reading.options.problem_column or reading.options.as_published or not (options := choices.options_of(row)):
        return answer
    answer = answer or cells.agreed(row, label_columns(row), cells.answer_of, "answer", reading) or ""
    return answer if isinstance(options, str) or reading.options.own_reward else choices.chosen_option(answer, options)


def _with_details(
    row: dict[str, Any],
    messages: Messages,
    answer: Any,
    problem_columns: list[str],
    answer_columns: list[str],
    task: str = "math",
) -> Problem:
    extra = row["extra_info"] if isinstance(row.get("extra_info"), dict) else {}
    return tasks.problem_of(
        task,
        source=str(row.get("data_source") or ""),
        index=int(extra["index"]) if re.fullmatch(r"[0-9]{1,18}", str(extra.get("index"))) else -1,
        messages=messages,
        answer=answer,
        subset=str(extra["subset"]) if extra.get("subset") else None,
        reference=cells.solution_of(row, answer_columns, extra),
        columns=_other_columns(row, extra, {*problem_columns, *answer_columns}),
    )


def _other_columns(row: dict[str, Any], extra: dict[str, Any], used: set[str]) -> dict[str, Any]:
    """Return the row's remaining columns as JSON values, so that a reward sees the same in a run's copy of the file."""
    if isinstance(row, Checked) and extra.get(COLUMNS):
        return json.loads(extra[COLUMNS])
    others = {name: cell for name, cell in row.items() if name not in used and name != "data_source"}
    if extra:
        del others["extra_info"]
        others |= {name: cell for name, cell in extra.items() if name not in ("index", TASK)}
    if isinstance(row, Checked):
        others = {
            name: cell for name, cell in others.items() if name not in ("ability", "subset", "solution", COLUMNS, EXACT)
        }
    return _as_json({str(name).strip(): cell for name, cell in others.items() if str(name).strip()})


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, Digits) and len(value) <= sys.get_int_max_str_digits():
        value = json.loads(value)
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
