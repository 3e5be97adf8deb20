"""A journal of samples, saved as they finish, so that work which is interrupted neither repeats nor loses any."""

import json
from pathlib import Path
from typing import IO, Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import json_line
from tandem_rlvr.runs import upgrade

Key = tuple[int, int]  # the number of a problem, and the number of one of its samples


class Journal:
    """A file with a line of settings and then a line for each sample. Memory holds only each line's offset."""

    def __init__(self, path: Path, file: IO[bytes], settings: dict[str, Any]) -> None:
        self.path, self._file = path, file
        self._offsets: dict[Key, int] = {}
        self._end = 0
        file.seek(0)
        lines = (line for line in file if line.endswith(b"\n"))  # a kill may have cut the last one short
        try:
            before = json.loads(first := next(lines, b"{}"))
            self._end = len(first)
            for line in lines:
                record = json.loads(line)
                self._offsets[record["idx"], record["sample_idx"]] = self._end
                self._end += len(line)
        except (ValueError, KeyError) as error:
            raise TandemError(f"{path} is damaged after byte {self._end}. Cut it there, or delete it.") from error
        self.begun_with = upgrade.result_settings(before) if self._offsets else settings
        if self._offsets:
            file.truncate(self._end)
        else:
            self._end = file.truncate(0)
            self._write(settings)

    def __contains__(self, key: Key) -> bool:
        return key in self._offsets

    def __getitem__(self, key: Key) -> dict[str, Any]:
        self._file.seek(self._offsets[key])
        return json.loads(self._file.readline())

    def __setitem__(self, key: Key, record: dict[str, Any]) -> None:
        self._offsets[key] = self._end
        self._write({"idx": key[0], "sample_idx": key[1], **record})

    def _write(self, record: dict[str, Any]) -> None:
        self._end += self._file.write(json_line(record).encode())
        self._file.flush()
