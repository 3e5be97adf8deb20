"""Reading and writing the project's own files. A write is never left half done, and never replaces an input."""

import fcntl
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError

# What a shell, a scheduler or a file system leaves in a folder that was made for one job.
BYSTANDERS = (".lock", ".*.tmp", ".DS_Store", ".gitkeep", ".gitignore", "lost+found", "*.log", "*.out", "*.err")


class Stored(dict[str, Any]):
    """A JSON object from a file. A key that it lacks is a fault of that file."""

    def __init__(self, place: str | Path, items: Any = ()) -> None:
        super().__init__(items)
        self.place = place

    def __missing__(self, key: str) -> Any:
        raise TandemError(f"{self.place} is damaged: it has no {key!r}.")


def is_among(path: Path, inputs: Iterable[str | Path | None]) -> bool:
    """Say whether `path` is one of the inputs, under any name, or lies directly in an input that is a folder."""
    existing = [source for name in inputs if name and os.path.exists(source := os.path.expanduser(name))]
    return path.exists() and any(path.samefile(source) or path.parent.samefile(source) for source in existing)


def require_no_input(path: Path, inputs: Iterable[str | Path | None]) -> None:
    if path.is_dir():
        raise TandemError(f"{path} is a folder, where a file is to be written.")
    if is_among(path, inputs):
        raise TandemError(f"{path} is an input of this command, and would be overwritten. Write to another place.")


def require_unused(folder: Path, remedy: str) -> None:
    names = sorted(path.name for path in folder.glob("*") if not any(map(path.match, BYSTANDERS)))
    if names:
        raise TandemError(f"{folder} holds files that are not ours, such as {names[0]}, so it is left alone. {remedy}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=partial(Stored, path))
    except ValueError as error:
        raise TandemError(f"{path} is not valid JSON: {error}") from error


def json_line(record: dict[str, Any]) -> str:
    """Return the record as one line of strict JSON, in which NaN and infinity become null."""
    defined = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    return json.dumps(defined, separators=(",", ":")) + "\n"


def write_jsonl(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w") as lines:
        lines.writelines(map(json_line, records))


def read_journal(path: Path, may_be_cut: bool = True) -> Iterator[dict[str, Any]]:
    """Yield the records of a JSON Lines file that is appended to. A last line that a crash cut short is left out."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line, object_hook=partial(Stored, f"{path}, line {number}"))
            except ValueError as error:
                if (may_be_cut and not line.endswith(b"\n")) or not line.strip():
                    continue
                raise TandemError(f"{path}, line {number} is damaged: {error}") from error
            if not isinstance(record, dict):
                raise TandemError(f"{path}, line {number} is damaged: it is no JSON object.")
            yield record


@contextmanager
def exclusive(lock: Path, busy: str, wait: bool = False) -> Iterator[int]:
    """Hold a lock that the system frees when its holders die. Yields its descriptor, for children to inherit."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise TandemError(busy) from None
            print(busy, flush=True)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield handle.fileno()


def require_unlocked(lock: Path, busy: str) -> None:
    """Raise TandemError with the message `busy` if another process holds the lock.

    A missing lock file is not created.
    """
    if lock.exists():
        with exclusive(lock, busy):
            pass


def sha256_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
