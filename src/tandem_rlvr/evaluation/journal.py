"""The journal of a result that is not yet whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tandem_rlvr.core.files import exclusive, read_journal
from tandem_rlvr.runs import journal
from tandem_rlvr.runs.results import read_header, require_same_settings

Key = journal.Key


class Journal(journal.Journal):
    def __init__(self, path: Path, file: IO[bytes], settings: dict[str, Any]) -> None:
        super().__init__(path, file, settings)
        # Texts outlast the rule that graded them.
        self.needs_regrading = self.begun_with.get("grader") != settings.get("grader")
        require_same_settings(path, self.begun_with | {"grader": None}, settings | {"grader": None})


def _journal_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.partial.jsonl")


def stored_settings(out: Path) -> dict[str, Any] | None:
    """Return the settings of the result at `out`, whether it is finished or only begun, or None if there is none."""
    if out.exists():
        return read_header(out)["settings"]
    opening = list(islice(read_journal(_journal_path(out)), 2))
    return opening[0] if len(opening) == 2 else None  # without a sample, the journal starts afresh


@contextmanager
def journal_for(out: Path, settings: dict[str, Any]) -> Iterator[Journal]:
    """Yield the journal of the result at `out`.

    It is removed once the block, which writes that result, has succeeded.
    """
    path = _journal_path(out)
    with exclusive(path, f"Another evaluation is writing {out}."), path.open("a+b") as file:
        yield Journal(path, file, settings)
        path.unlink()
