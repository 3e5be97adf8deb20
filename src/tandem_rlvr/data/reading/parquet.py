"""Writing problems in verl's parquet schema."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.tasks.task import BUILT_IN, problem_of

CHECKED_MARK = b"tandem_rlvr.checked"  # in a parquet file's metadata: we wrote it, and its answers are final
HUB_COMMITS = b"tandem_rlvr.hub_commits"  # likewise: those of the data sets that it was built from
COLUMNS = "columns_json"  # in extra_info. As text, since Arrow needs one type for a column and JSON lines do not
EXACT = "problem_json"  # in extra_info: the question and the answer, where the other cells would not give them back
TASK = "tandem_task"  # in extra_info, unless it is maths


def write_parquet(
    path: Path, problems: Sequence[Problem], ability: str = "math", hub_commits: Mapping[str, str] | None = None
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [
        {
            "data_source": problem.source,
            "prompt": problem.messages,
            "ability": ability if problem.task == "math" else problem.task,
            "reward_model": {
                "ground_truth": problem.answer if isinstance(problem.answer, str) else json.dumps(problem.answer),
                "style": "rule",
            },
            "extra_info": {"index": problem.index}
            | {name: text for name, text in (("subset", problem.subset), ("solution", problem.reference)) if text}
            | ({COLUMNS: json.dumps(problem.columns)} if problem.columns else {})
            | ({TASK: problem.task} if problem.task != "math" else {})
            | ({EXACT: json.dumps(exact)} if (exact := _not_given_back(problem)) else {}),
        }
        for problem in problems
    ]
    metadata = {CHECKED_MARK: "1"} | ({HUB_COMMITS: json.dumps(hub_commits)} if hub_commits else {})
    with replacing(path) as temporary:
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), temporary)


def _not_given_back(problem: Problem) -> dict[str, Any]:
    """Return the fields of the problem that a reader could not derive from verl's columns."""
    derived = problem_of(problem.task, "", 0, problem.messages, "")
    is_derived = problem.task in BUILT_IN and derived.question == problem.question
    question = {} if is_derived else {"question": problem.question}
    return question | ({} if isinstance(problem.answer, str) else {"answer": problem.answer})


def require_rebuildable(path: Path, source: str) -> None:
    """Raise TandemError if the path holds a file that this builder did not write, since building would replace it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not path.exists():
        return
    try:
        table = pq.read_table(path, columns=["data_source", "ability"])
    except pa.ArrowException as error:
        raise TandemError(f"{path} is in the way, and we did not build it. Move it, or set --out-dir.") from error
    if set(table["data_source"].to_pylist()) != {source}:
        raise TandemError(f"{path} is in the way, and holds other problems than {source}. Move it, or set --out-dir.")
