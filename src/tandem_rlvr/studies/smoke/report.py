"""The short file that tells what a check found."""

import io
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import replacing

LOG_LINES, LINE_CHARACTERS = 25, 240
MOST_LOGS = 2


class _Copy(io.StringIO):
    """A stream that also keeps what is printed in the report, except while an engine's output is sent to its log."""

    def __init__(self, terminal: TextIO, report: Path) -> None:
        super().__init__()
        self.terminal, self.file, self.report = terminal, os.fstat(terminal.fileno()), report

    def write(self, text: str) -> int:
        if os.path.samestat(os.fstat(self.fileno()), self.file):
            self.add_to_report(text)
        return self.terminal.write(text)

    def add_to_report(self, text: str) -> None:
        """Add text to the report, and write the file at once, so that a check which is killed leaves what it
        had found.
        """
        super().write(text)
        with replacing(self.report) as whole:
            whole.write_text(self.getvalue().replace(f"{Path.home()}/", "~/"), errors="backslashreplace")

    def flush(self) -> None:
        self.terminal.flush()

    def fileno(self) -> int:
        return self.terminal.fileno()


@contextmanager
def reported(out: Path, folder: Path) -> Iterator[None]:
    """Copy all that the block prints to `out`. Remove its scratch `folder`, or after a failure only its weights."""
    printed = _Copy(sys.stdout, out)
    try:
        with redirect_stdout(printed):
            yield
    except BaseException as error:
        cause = error if isinstance(error, TandemError) else traceback.format_exc()
        logs = [] if isinstance(error, CasesFailed) else end_of_logs(folder)
        printed.add_to_report("\n  ".join([f"FAILED: {cause}", *logs]) + "\n")
        for weights in [*folder.rglob("*.safetensors"), *folder.rglob("*.pt")]:
            weights.unlink()
        raise
    else:
        shutil.rmtree(folder)
    finally:
        print(f"For a bug report, attach {out}", flush=True)


class CasesFailed(TandemError):
    """Some cases of the stages failed. The report already has the ends of their logs."""


def end_of_logs(folder: Path) -> list[str]:
    """Return the last lines of the logs in this folder that were written to last."""
    lines = []
    for log in sorted(folder.rglob("*.log"), key=lambda log: log.lstat().st_mtime)[-MOST_LOGS:]:
        last = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        lines += [
            f"The end of {log.relative_to(folder)}:",
            *(f"| {printable(line[:LINE_CHARACTERS])}" for line in last),
        ]
    return lines
