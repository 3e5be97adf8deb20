"""The commit that a study first found for each name on the Hub, which all its later commands use too."""

import os
from pathlib import Path

from tandem_rlvr.core.files import exclusive, read_json, write_json

PINS_FILE = "TANDEM_PINS"  # the variable in which a study tells its commands where that file is


def pinned(name: str) -> str | None:
    file = os.environ.get(PINS_FILE)
    return read_json(Path(file)).get(name) if file and Path(file).exists() else None


def pin(name: str, commit: str) -> None:
    """Record the commit, unless the name has one already or this command is no part of a study."""
    if not (given := os.environ.get(PINS_FILE)) or pinned(name):
        return
    file = Path(given)
    with exclusive(file.with_name(".pins.lock"), f"Waiting for another command to write {file}", wait=True):
        write_json(file, {name: commit} | (read_json(file) if file.exists() else {}))
