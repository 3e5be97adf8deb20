"""`tandem grade`: grading JSON lines as they arrive, in constant memory."""

import io
import json
import os
import sys
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.thinking import with_opening_mark
from tandem_rlvr.data.reading import other_tasks
from tandem_rlvr.data.reading.cells import Reading, answer_of
from tandem_rlvr.data.reading.columns import ReadOptions, statement_columns
from tandem_rlvr.data.reading.damage import doubts_about
from tandem_rlvr.data.reading.rows import problem_of
from tandem_rlvr.data.reading.text_files import FileRow, all_readable, encoding_of, json_line, json_rows, undecodable
from tandem_rlvr.tasks.code.judge import FAILURES
from tandem_rlvr.tasks.own import OwnTask
from tandem_rlvr.tasks.task import task_of
from tandem_rlvr.tasks.verdict import Verdict

MAX_LINE_CHARACTERS = 16 << 20
MAX_DOCUMENT_CHARACTERS = 256 << 20
BUFFER_BYTES = 1 << 20
THREADS = max(8, len(os.sched_getaffinity(0)))


def grade_file(name: str, encoding: str | None, task: OwnTask | None = None) -> None:
    tally: Counter[str] = Counter()

    def show(row: dict[str, Any], pending: Future[Verdict]) -> None:
        verdict = pending.result()
        detail: dict[str, Any] = {"detail": verdict.detail} if verdict.detail else {}
        detail |= {} if verdict.score is None else {"reward": verdict.score}
        print(json.dumps(row | {"correct": verdict.correct, "status": verdict.status} | detail), flush=True)
        tally.update(["rows", verdict.status, "correct" if verdict.correct else "wrong"])

    printing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(THREADS) as graders, ThreadPoolExecutor(1) as printer:
        for place, row in all_readable(_rows(name, encoding), name):
            where = f"{name}, {place}"
            problem = _own_problem(row, where, task) if task else _problem(row, where)
            verdict = graders.submit(task_of(problem).verify, problem, with_opening_mark(row["response"]))
            printing.append(printer.submit(show, row, verdict))
            if len(printing) > 2 * THREADS:
                printing.popleft().result()
        for shown in printing:
            shown.result()
    faults = f"{tally['no_answer']} without an answer, {tally['timeout']} timed out, {tally['error']} errors"
    faults += "".join(f", {tally[status]} {status}" for status in FAILURES if tally[status])
    print(f"{tally['correct']} of {tally['rows']} correct; {faults}", file=sys.stderr)


def _own_problem(row: dict[str, Any], place: str, task: OwnTask) -> Problem:
    """Read a row as training would under this task. A row that is only to be graded may lack its problem."""
    if not isinstance(row.get("response"), str):
        raise TandemError(f"{place}: needs a response that is text, and has {', '.join(row) or 'nothing'}.")
    reading, others = Reading(ReadOptions(answers_optional=True, task=task)), dict(row)
    del others["response"]
    has_problem = statement_columns(tuple(others), reading.options)
    problem = problem_of(others if has_problem else others | {"problem": "(not given)"}, reading)
    if not problem or reading.doubts:
        raise TandemError(f"{place}: {' Also, '.join(reading.doubts)}")
    return replace(problem, source=place, index=max(problem.index, 0), place=place)


def _problem(row: dict[str, Any], place: str) -> Problem:
    try:
        task = other_tasks.task_in(row)
        if not isinstance(row.get("response"), str) or (task == "math" and "gold" not in row):
            raise ValueError(
                "needs a response that is text and a gold, tests or an instruction_id_list, and has "
                f"{', '.join(row) or 'nothing'}."
            )
        answer = _gold(row, place) if task == "math" else other_tasks.answer_of(task, row)
    except (ValueError, RecursionError) as error:
        raise TandemError(f"{place}: {error}") from None
    return Problem("", 0, [], answer, "", place, task=task)


def _gold(row: dict[str, Any], place: str) -> str:
    gold = answer_of(row["gold"], reading := Reading())
    if reading.doubts or not gold:
        raise TandemError(f"{place}: {' Also, '.join(reading.doubts) or 'the gold is empty.'}")
    for doubt in doubts_about(gold, ""):
        note(f"{place}: {doubt}")
    return gold


def _rows(name: str, encoding: str | None) -> Iterator[FileRow]:
    with open(0 if name == "-" else name, "rb", BUFFER_BYTES, closefd=name != "-") as raw:
        head = raw.peek()  # type: ignore[attr-defined]
        text = io.TextIOWrapper(raw, encoding_of(head, name, encoding))
        number, is_first = 0, True
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if not (content := line.strip("\ufeff\x1a, \t\n")):
                    continue
                if len(line) > MAX_LINE_CHARACTERS and not (is_first and content.startswith("[")):
                    raise TandemError(f"{name}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                if is_first and not _is_a_row(content):
                    yield from _document("\n" * (number - 1) + line, text, name)
                    return
                is_first = False
                yield from ((f"line {number}", row) for row in json_line(content))
        except UnicodeDecodeError as error:
            raise undecodable(name, number + 1 + error.object.count(b"\n", 0, error.start), error) from error


def _is_a_row(line: str) -> bool:
    return line.startswith("{") and isinstance(next(json_line(line)).get("response"), str)


def _document(start: str, rest: io.TextIOWrapper, name: str) -> Iterator[FileRow]:
    """Yield the rows of a JSON array, or of objects that span lines. Such input must be read whole."""
    document = start + rest.read(MAX_DOCUMENT_CHARACTERS)
    if len(document) > MAX_DOCUMENT_CHARACTERS:
        raise TandemError(f"{name} is over {MAX_DOCUMENT_CHARACTERS:,} characters, so it must hold one row a line.")
    return json_rows(document, name, keep_numbers_as_text=False)
