"""The checks in order, and the short file that tells what they found."""

import asyncio
import io
import os
import platform
import shutil
import sys
import time
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.recipes.loading import find_recipe
from tandem_rlvr.stack import environment, hardware, versions
from tandem_rlvr.tasks.math.grading.grader import grade

LOG_LINES, LINE_CHARACTERS = 40, 240


def smoke(arm: str, quick: bool, out: Path) -> None:
    folder, began = checkpoint_root() / f".smoke-{uuid.uuid4().hex[:8]}", time.monotonic()  # on a real run's disk
    with _reported(out, folder):
        find_recipe(arm)
        _check_installation()
        from tandem_rlvr.studies.smoke.engines import check_engines
        from tandem_rlvr.studies.smoke.training import check_training

        print(f"    starting engines on the {hardware.device().upper()}", flush=True)
        asyncio.run(check_engines(folder, _print_ok))
        if not quick:
            check_training(arm, folder / "run", _print_ok)
        left_out = ", but --quick left out training" if quick else ""
        print(f"All checks passed{left_out}. They took {time.monotonic() - began:.0f} s.")
    shutil.rmtree(folder)


def _print_ok(what: str) -> None:
    print(f"ok  {what}", flush=True)


def _check_installation() -> None:
    print(f"    {platform.platform()}, Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores")
    print("    " + ", ".join(f"{name} {version}" for name, version in versions.versions().items()))
    for gpu in hardware.usable_gpus():
        print(f"    card {gpu.index}: {gpu.name}, {gpu.memory_bytes / 2**30:.1f} GiB, driver {gpu.driver}")
    environment.require_stack(hardware.device())
    _print_ok("versions and patches")
    if not grade(r"\boxed{\frac{6}{\sqrt{3}}}", r"2\sqrt{3}").correct:
        raise TandemError(f"The grader rejects a right answer. Remove the environment. {versions.REINSTALL}")
    _print_ok("grader")


class _Copy(io.StringIO):
    """Keeps what is printed through it, but not while an engine's noise is sent to its log."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self.terminal, self.file = terminal, os.fstat(terminal.fileno())

    def write(self, text: str) -> int:
        if os.path.samestat(os.fstat(self.fileno()), self.file):
            super().write(text)
        return self.terminal.write(text)

    def flush(self) -> None:
        self.terminal.flush()

    def fileno(self) -> int:
        return self.terminal.fileno()


@contextmanager
def _reported(out: Path, folder: Path) -> Iterator[None]:
    """All that the block prints goes to `out` too. After a failure its logs stay in `folder`, and its weights go."""
    printed, failure = _Copy(sys.stdout), ""
    try:
        with redirect_stdout(printed):
            yield
    except BaseException as error:
        failure = f"FAILED: {error if isinstance(error, TandemError) else traceback.format_exc()}\n{_log_end(folder)}"
        for weights in [*folder.glob("run/global_step_*"), *folder.glob("run/hf")]:
            shutil.rmtree(weights)
        raise
    finally:
        with replacing(out) as report:
            report.write_text((printed.getvalue() + failure).replace(f"{Path.home()}/", "~/"))
        print(f"For a bug report, attach {out}", flush=True)


def _log_end(folder: Path) -> str:
    logs = [log for log in (folder / "engines.log", folder / "run/train.log") if log.exists()]
    lines = logs[-1].read_text(errors="replace").splitlines()[-LOG_LINES:] if logs else []
    return "".join(f"  | {line[:LINE_CHARACTERS]}\n" for line in lines)
