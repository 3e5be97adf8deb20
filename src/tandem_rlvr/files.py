"""Writing files so that a reader, or a crash, never meets half of one."""

import fcntl
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tandem_rlvr.errors import TandemError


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
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TandemError(f"{path} is not valid JSON: {error}") from error


def json_line(record: dict[str, Any]) -> str:
    """One line of strict JSON, in which a number that is undefined becomes null."""
    defined = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    return json.dumps(defined, separators=(",", ":")) + "\n"


def write_jsonl(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w") as lines:
        lines.writelines(map(json_line, records))


def read_journal(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a file that is appended to, less a last line that a crash cut short."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):
                return
            try:
                yield json.loads(line)
            except ValueError as error:
                raise TandemError(f"{path}, line {number} is damaged: {error}") from error


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[int]:
    """Hold a lock that the system frees when its holders die. Yields its descriptor, for children to inherit."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TandemError(busy) from None
        yield handle.fileno()


def require_unlocked(lock: Path, busy: str) -> None:
    """Creates nothing."""
    if lock.exists():
        with exclusive(lock, busy):
            pass


def sha256_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
