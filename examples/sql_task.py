"""A task of one's own: answering questions about a database with a SQLite query.

    TASK=examples/sql_task.py:Sql TRAIN_FILES=examples/sql_problems.jsonl bash train/tandem_grpo.sh

A row needs no gold. It has a `question`, the `schema` that creates and fills its tables, and a reference `sql`.
"""

import re
import sqlite3
from collections import Counter
from contextlib import closing

from tandem_rlvr import Grade, Problem

QUERY = re.compile(r"```sql\s(.*?)```", re.DOTALL | re.IGNORECASE)
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
MOST_INSTRUCTIONS, MOST_BYTES, MOST_ROWS = 1_000_000, 100_000, 1000


class Sql:
    instruction = "Answer with one SQLite query in a ```sql block."

    def verify(self, problem: Problem, text: str) -> Grade:
        """The model's last query must return the same rows as the reference, in any order."""
        if not (queries := QUERY.findall(text)):
            return Grade(0.0, False, "no_answer")
        # A fault in the problem's own query raises and stops the run, so it is never scored as a wrong answer.
        expected = rows_of(problem.columns["sql"], problem.columns["schema"])
        try:
            is_right = rows_of(queries[-1], problem.columns["schema"]) == expected
        except (sqlite3.Error, ValueError) as error:
            return Grade(0.0, False, detail=str(error))
        return Grade(float(is_right), is_right)


def rows_of(query: str, schema: str) -> Counter[tuple[object, ...]]:
    """Run a query on a fresh database in memory. It may only read, and its time and memory are bounded."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema)
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
        database.set_progress_handler(lambda: True, MOST_INSTRUCTIONS)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_BYTES)
        if len(rows := database.execute(query).fetchmany(MOST_ROWS + 1)) > MOST_ROWS:
            raise ValueError(f"the query returns over {MOST_ROWS} rows")
        return Counter(rows)
