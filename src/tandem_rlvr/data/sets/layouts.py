"""Turning the rows of those published benchmarks that are no plain maths into problems that can be graded."""

import ast
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.seeds import derive_seed
from tandem_rlvr.data.reading.columns import plain_name
from tandem_rlvr.tasks import literal
from tandem_rlvr.tasks.task import problem_of

Row = Mapping[str, Any]
Posed = tuple[str, str, str]  # the task, the whole prompt and the answer
GPQA_COLUMNS = ("Question", "Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
CHOOSE_A_LETTER = r"Reason step by step, and put only the letter of the right option inside \boxed{}."
BOX_THE_ANSWER = r"Reason step by step, and put only the answer inside \boxed{}, with commas between any parts."
BOARDGAME_LABELS = ("proved", "disproved", "unknown")
TABLE_QUESTIONS = ("NumericalReasoning", "FactChecking")  # the kinds of TableBench's that have a short answer


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _texts(row: Row, *columns: str) -> list[str]:
    cells = [_text(row.get(plain_name(name))) for name in columns]
    if not all(cells):
        raise ValueError(f"it has no {columns[cells.index('')]!r}")
    return cells


def _lettered(question: str, options: Sequence[str], right: str) -> Posed:
    if right not in options:
        raise ValueError(f"its answer {right!r} is none of {', '.join(options)}")
    lines = [f"({letter}) {option}" for letter, option in zip("ABCD", options, strict=False)]
    return "math", "\n".join([question, *lines, CHOOSE_A_LETTER]), "ABCD"[options.index(right)]


def _gpqa(row: Row) -> Posed:
    """Pose a question of GPQA. Its options are shuffled, in the same way every time."""
    question, *options = _texts(row, *GPQA_COLUMNS)
    order = sorted(range(len(options)), key=lambda option: derive_seed("gpqa", question, option))
    task, prompt, _ = _lettered(question, [options[option] for option in order], options[0])
    return task, prompt, "ABCD"[order.index(0)]  # by place, as two options may have the same text


def _boardgameqa(row: Row) -> Posed:
    story, label = _texts(row, "example", "label")
    return _lettered(f"{story}\nBy these rules, that statement is:", BOARDGAME_LABELS, label.lower())


def _strategyqa(row: Row) -> Posed:
    question, answer, _ = _texts(row, "question", "answer", "facts")
    facts = row["facts"] if isinstance(row["facts"], str) else " ".join(row["facts"])
    said = {"true": "yes", "false": "no"}.get(answer.lower(), answer.lower())
    return _lettered(f"Facts: {facts.strip()}\n{question}", ("yes", "no"), said)


def _cruxeval(row: Row) -> Posed:
    program, output = _texts(row, "code", "output")
    try:
        ast.literal_eval(output)
    except (ValueError, SyntaxError):
        raise ValueError(f"its output {output[:60]!r} is no Python literal") from None
    if "input" not in row:  # It may be empty, for a function without arguments.
        raise ValueError("it has no 'input'")
    call = f"f({'' if row['input'] is None else row['input']})"
    return "literal", f"```python\n{program}\n```\nWhat does {call} return? {literal.INSTRUCTION}", output


def _tablebench(row: Row) -> Posed | None:
    if _texts(row, "qtype")[0] not in TABLE_QUESTIONS:
        return None
    question, answer, _ = _texts(row, "question", "answer", "table")
    table = row["table"] if isinstance(row["table"], str) else json.dumps(row["table"], ensure_ascii=False)
    return "math", f"Table: {table}\n{question} {BOX_THE_ANSWER}", answer


LAYOUTS: dict[str, Callable[[Row], Posed | None]] = {
    "gpqa": _gpqa,
    "boardgameqa": _boardgameqa,
    "strategyqa": _strategyqa,
    "cruxeval": _cruxeval,
    "tablebench": _tablebench,
}


def problems_of(name: str, source: str, rows: Mapping[str, Row]) -> Iterator[Problem]:
    """Yield the problems of the benchmark of this name. `rows` has the rows of `source`, by their place."""
    for index, (place, row) in enumerate(rows.items()):
        try:
            filled = any(map(_text, row.values()))
            posed = LAYOUTS[name]({plain_name(column): cell for column, cell in row.items()}) if filled else None
        except ValueError as error:
            raise TandemError(f"{source}, {place} is no row of {name}'s: {error}.") from error
        if posed:
            task, prompt, answer = posed
            yield problem_of(task, name, index, [{"role": "user", "content": prompt}], answer, place=place)
