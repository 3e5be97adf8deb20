import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("grade", help="grade JSON lines of response and gold")
    parser.add_argument("file", metavar="FILE", help="or - for standard input")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.grading.grader import grade
    from tandem_rlvr.problems.cells import answer_text
    from tandem_rlvr.problems.text_files import all_readable, decode, json_rows

    name = arguments.file
    text = decode(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes(), name)
    rows, golds = [], []
    for place, row in all_readable(json_rows(text, name, keep_numbers_as_text=False), name):
        try:
            if not isinstance(row.get("response"), str) or "gold" not in row:
                raise ValueError(f"needs a response that is text and a gold, and has {', '.join(row) or 'nothing'}.")
            golds.append(answer_text(row["gold"]))
            if not golds[-1]:
                raise ValueError("the gold is empty.")
        except ValueError as error:
            raise TandemError(f"{name}, {place}: {error}") from None
        rows.append(row)
    tally: Counter[str] = Counter()
    with ThreadPoolExecutor(8) as threads:
        for row, verdict in zip(rows, threads.map(grade, (row["response"] for row in rows), golds), strict=True):
            detail = {"detail": verdict.detail} if verdict.detail else {}
            print(json.dumps(row | {"correct": verdict.correct, "status": verdict.status} | detail))
            tally.update([verdict.status, "correct" if verdict.correct else "wrong"])
    faults = f"{tally['no_answer']} without an answer, {tally['timeout']} timed out, {tally['error']} errors"
    print(f"{tally['correct']} of {len(rows)} correct; {faults}", file=sys.stderr)
