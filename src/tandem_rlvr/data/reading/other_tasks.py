"""Reading the rows of code and instruction-following problems. A row's columns say which task it has."""

import json
import re
from typing import Any

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.data.reading import cells, code_rows, code_tests
from tandem_rlvr.data.reading.cells import Reading
from tandem_rlvr.data.reading.code_tests import Cells
from tandem_rlvr.data.reading.columns import (
    ANSWER_NAMES,
    INSTRUCTIONS,
    PATH_ROOTS,
    TEST_NAMES,
    missing_columns,
    plain_name,
    statement_columns,
)
from tandem_rlvr.data.reading.literals import unpacked
from tandem_rlvr.tasks.constraints import task as constraints

MARKS = frozenset((*TEST_NAMES, *code_tests.GOLDS, INSTRUCTIONS))
# What becomes a problem's `answer`, and is not kept a second time among its columns.
CONSUMED = {
    "code": frozenset(
        (*TEST_NAMES, *code_tests.GOLDS, "solutions", "incorrectsolutions", *map(plain_name, PATH_ROOTS))
    ),
    "constraints": frozenset((INSTRUCTIONS, "kwargs", "groundtruth")),
}


def task_in(row: dict[str, Any]) -> str:
    if MARKS.isdisjoint(map(plain_name, row)):
        return "math"
    found = code_tests.filled(row)
    if code_tests.has_tests(found):
        return "code"
    if _instructions_as_gold(found):
        return "constraints"
    if any(name in found for name in ANSWER_NAMES[0]):
        return "math"
    if found.get(INSTRUCTIONS) not in (None, [], "[]"):
        return "constraints"
    names = set(map(plain_name, row))
    is_maths = any(names.intersection(group) for group in ANSWER_NAMES[:3]) or any(
        name in found for group in ANSWER_NAMES for name in group
    )
    return "math" if is_maths or not names.intersection(TEST_NAMES) - {"test"} else "code"  # one that lacks its tests


def instructions_in(found: Cells) -> list[constraints.Instruction]:
    if listed := _instructions_as_gold(found):
        return constraints.instructions(listed.get("instruction_id"), listed.get("kwargs"))
    if not (names := unpacked(found.get(INSTRUCTIONS))):
        return []
    arguments = found.get("kwargs")
    if isinstance(arguments, str):  # `unpacked` leaves a list that begins with an empty object
        arguments = unpacked(f"[{{'_': 0}},{arguments.strip()[1:]}")[1:] if "':" in arguments else _json(arguments)
    if isinstance(arguments, list):
        arguments = [_json(each) if isinstance(each, str) else each for each in arguments]
    return constraints.instructions(names, arguments)


def _instructions_as_gold(found: Cells) -> dict[str, Any] | None:
    """Return the instructions of a row in open-instruct's layout, where `ground_truth` is a list of one object."""
    if not re.match(r"""\[\s*\{\s*["']instruction_id["']""", str(gold := found.get("groundtruth"))):
        return None
    if len(listed := unpacked(gold)) != 1:
        raise ValueError("its ground_truth lists several sets of instructions.")
    return listed[0]


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its kwargs are not valid JSON ({error}).") from error


def answer_of(task: str, row: dict[str, Any]) -> str:
    """Return the row's tests or instructions as JSON text. The statement is not read, as grading does not need it."""
    found = code_tests.filled(row)
    return code_tests.tests_of(found).as_json() if task == "code" else json.dumps(instructions_in(found))


def read(task: str, row: dict[str, Any], reading: Reading) -> tuple[Messages, str, str | None, list[str]]:
    """Return the row's prompt, its answer, its reference solution, and the columns that these came from."""
    found = code_tests.filled(row)
    messages, columns = statement({name: cell for name, cell in row.items() if plain_name(name) in found}, reading)
    columns += [name for name in row if plain_name(name) in CONSUMED[task]]
    if task == "constraints":
        return messages, answer_of(task, row), cells.solution_of(row, [], {}), columns
    messages, tests = code_rows.posed(messages, code_tests.tests_of(found), found, reading)
    return messages, tests.as_json(), tests.reference, columns


def statement(row: dict[str, Any], reading: Reading) -> tuple[Messages, list[str]]:
    if not (columns := statement_columns(tuple(row), reading.options)):
        raise ValueError(missing_columns(row, reading.options))
    as_written = Reading(reading.options, reading.doubts, is_latex=False)
    question = cells.agreed(row, columns, cells.question_of, "problem", as_written)
    if not (question if isinstance(question, str) else question[-1]["content"]).strip():
        raise ValueError("its problem is empty.")
    return [{"role": "user", "content": question}] if isinstance(question, str) else question, columns
