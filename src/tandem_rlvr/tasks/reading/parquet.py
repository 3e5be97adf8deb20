"""Writing problems in verl's parquet schema."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.problem import Problem

CHECKED_MARK = b"tandem_rlvr.checked"  # in a parquet file's metadata: we wrote it, and its answers are final
HUB_COMMITS = b"tandem_rlvr.hub_commits"  # likewise: those of the data sets that it was built from
COLUMNS = "columns_json"  # in extra_info. As text, since Arrow needs one type for a column and JSON lines do not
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
            "reward_model": {"ground_truth": problem.answer, "style": "rule"},
            "extra_info": {"index": problem.index}
            | {name: text for name, text in (("subset", problem.subset), ("solution", problem.reference)) if text}
            | ({COLUMNS: json.dumps(problem.columns)} if problem.columns else {})
            | ({TASK: problem.task} if problem.task != "math" else {}),
        }
        for problem in problems
    ]
    metadata = {CHECKED_MARK: "1"} | ({HUB_COMMITS: json.dumps(hub_commits)} if hub_commits else {})
    with replacing(path) as temporary:
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), temporary)


def require_rebuildable(path: Path, source: str) -> None:
    """A builder chooses its files' names, so it may replace only what it built itself."""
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
