"""From one row of a file to a problem."""

import re
from typing import Any

from tandem_rlvr.models import Messages
from tandem_rlvr.problems import cells, choices, damage
from tandem_rlvr.problems.cells import Reading
from tandem_rlvr.problems.columns import SETTING_NAMES, find_columns, label_columns, missing_columns, plain_name
from tandem_rlvr.problems.problem import INSTRUCTION, Problem, as_chat
from tandem_rlvr.problems.tables import Checked
from tandem_rlvr.problems.text_files import Unreadable


def problem_of(row: dict[str, Any], reading: Reading) -> Problem | None:
    """None if the row gives none, with the cause among the doubts. A source or index that it lacks is "" or -1."""
    if isinstance(row, Unreadable):
        reading.doubts.append(row.cause)
        return None
    problem_columns, answer_columns = find_columns(tuple(row), reading.options)
    if not (problem_columns and answer_columns):
        reading.doubts.append(missing_columns(row, reading.options))
        return None
    if isinstance(row, Checked) and "prompt" in row and "reward_model" in row:
        return _with_details(row, row["prompt"], str(row["reward_model"]["ground_truth"]), answer_columns)
    values = []
    for read, columns in ((_messages, problem_columns), (_answer, answer_columns)):
        try:
            values.append(read(row, columns, reading))
        except ValueError as error:
            reading.doubts.append(str(error))
    if len(values) < 2:
        return None
    messages, answer = values
    problem = _with_details(row, messages or as_chat(""), answer, answer_columns)
    if not reading.options.own_reward:
        reading.doubts += damage.doubts_about(answer, problem.statement)
    if answer and not messages:
        reading.doubts.append("it has an answer but no problem.")
    texts = [*(turn["content"] for turn in problem.messages), answer, problem.source, problem.solution, problem.subset]
    if damage.HALF_A_CHARACTER.search("".join(filter(None, texts))):
        reading.doubts.append("it holds half of a character, as when a text is cut inside an emoji.")
        return None
    return problem


def _messages(row: dict[str, Any], columns: list[str], reading: Reading) -> Any:
    question = cells.agreed(row, columns, cells.question_of, "problem", reading)
    if isinstance(question, str):
        return as_chat(_whole_statement(question, row, columns, reading))
    if not question or any("boxed" in turn["content"] for turn in question):
        return question
    fate = (
        "kept for your reward, but validation needs one" if reading.options.own_reward else "the instruction is added"
    )
    reading.remarks.append(rf"Chats that do not ask for a \boxed{{}} answer ({fate})")
    if reading.options.own_reward:
        return question
    return [*question[:-1], question[-1] | {"content": f"{question[-1]['content']} {INSTRUCTION}"}]


def _whole_statement(question: str, row: dict[str, Any], columns: list[str], reading: Reading) -> str:
    """With the parts of the problem that the row keeps in other columns."""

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


def _with_details(row: dict[str, Any], messages: Messages, answer: str, answer_columns: list[str]) -> Problem:
    extra = row["extra_info"] if isinstance(row.get("extra_info"), dict) else {}
    return Problem(
        source=str(row.get("data_source") or ""),
        index=int(extra["index"]) if re.fullmatch(r"[0-9]{1,18}", str(extra.get("index"))) else -1,
        messages=messages,
        answer=answer,
        subset=str(extra["subset"]) if extra.get("subset") else None,
        solution=cells.solution_of(row, answer_columns, extra),
    )
