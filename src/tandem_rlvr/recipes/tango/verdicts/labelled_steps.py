"""Solutions whose first faulty step is labelled, in ProcessBench's format."""

import re
from dataclasses import dataclass
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import BOOLEANS
from tandem_rlvr.data.reading import cells
from tandem_rlvr.data.reading.columns import ReadOptions
from tandem_rlvr.data.reading.literals import unpacked
from tandem_rlvr.data.reading.reader import SHOWN_ROWS, OddRows, listed, set_name
from tandem_rlvr.data.reading.tables import HUB_ID, read_rows
from tandem_rlvr.data.reading.text_files import Unreadable

PROCESSBENCH = ",".join(f"Qwen/ProcessBench:{part}" for part in ("gsm8k", "math", "olympiadbench", "omnimath"))
FLAWLESS = -1
NUMBER = re.compile(r"[-+]?\d{1,9}(\.\d*)?(e[-+]?\d{1,2})?", re.IGNORECASE)


@dataclass(frozen=True)
class LabelledSolution:
    subset: str
    problem: str
    steps: list[str]
    first_error: int  # counted from 0, or FLAWLESS
    is_right: bool  # in its final answer
    stated_answer: str | None


def read_labelled_steps(source: str, drop_odd_rows: bool = False) -> list[LabelledSolution]:
    name = source.rpartition(":")[2] if ":" in source and HUB_ID.fullmatch(source) else set_name(source)
    solutions, odd = [], []
    for place, row in read_rows(source, ReadOptions(), "first"):
        try:
            if isinstance(row, Unreadable):
                raise ValueError(row.cause)
            if filled := {str(key).strip().lower(): cell for key, cell in row.items() if not cells.is_blank(cell)}:
                solutions.append(_solution(filled, name))
        except ValueError as fault:
            odd.append(f"{place}: {fault}")
    if not solutions:
        raise TandemError(f"{source} holds no solution in ProcessBench's format. {' '.join(odd[:1])}".strip())
    if odd and not drop_odd_rows:
        raise OddRows([f"{source}, {fault}" for fault in odd[:SHOWN_ROWS]])
    if odd:
        note(f"{source}: left out {len(odd):,} odd row(s): {listed(odd)}")
    return solutions


def _solution(row: dict[str, Any], name: str) -> LabelledSolution:
    if missing := [column for column in ("problem", "steps", "label") if column not in row]:
        raise ValueError(f"it has no {missing[0]}, among {', '.join(row)[:80]}.")
    steps, label = unpacked(row["steps"]), str(row["label"]).strip()
    if not isinstance(steps, list) or not steps or not all(isinstance(step, str) for step in steps):
        raise ValueError("its steps must be a list of texts.")
    if not isinstance(row["problem"], str):
        raise ValueError("its problem must be text.")
    label = label.replace("\N{MINUS SIGN}", "-")
    if not NUMBER.fullmatch(label) or float(label) not in range(FLAWLESS, len(steps)):
        raise ValueError(f"its label is {label[:20]}, and must be -1, or a step from 0 to {len(steps) - 1}.")
    first_error = int(float(label))
    outcome = str(row.get("final_answer_correct", first_error == FLAWLESS)).strip().lower()
    if outcome not in BOOLEANS:
        raise ValueError(f"its final_answer_correct is {outcome[:20]}, and must be true or false.")
    stated = str(row["stated_answer"]).strip() if "stated_answer" in row else None
    subset = str(row.get("subset", name)).strip()
    return LabelledSolution(subset, row["problem"].strip(), steps, first_error, BOOLEANS[outcome], stated)
