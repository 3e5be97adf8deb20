"""The two checks of a machine: the smoke check, with the user's own run, and the stages, which need no download."""

import asyncio
import os
import platform
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import checkpoint_root
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.stack import environment, hardware, versions
from tandem_rlvr.studies.smoke.cases import PASSED
from tandem_rlvr.studies.smoke.report import CasesFailed, reported
from tandem_rlvr.studies.smoke.stages import run_stages
from tandem_rlvr.tasks.math.grading.grader import grade


def smoke(arm: str, quick: bool, out: Path) -> None:
    """Check each engine, and unless `quick`, two steps of the run that the user's variables describe."""
    with _checking(out, ", but --quick left out training" if quick else "") as folder:
        find_recipe(arm)
        from tandem_rlvr.studies.smoke import engines
        from tandem_rlvr.studies.smoke.training import check_training

        print(f"    starting engines on the {hardware.device().upper()}", flush=True)
        for kind in ("relay", "paired"):
            asyncio.run(engines.check_team(kind, folder, _print_ok))
        asyncio.run(engines.check_scoring(folder, _print_ok))
        if not quick:
            check_training(arm, folder / "run", _print_ok)


def check_stages(stages: Sequence[str], out: Path) -> None:
    """Run every case of these stages, and fail at the end if any did."""
    with _checking(out) as folder:
        print(f"    running the stages {', '.join(stages)} on the {hardware.device().upper()}", flush=True)
        outcomes = run_stages(stages, folder, lambda text: print(text, flush=True))
        for stage in stages:
            own = [each for each in outcomes if each.case.stage == stage]
            seconds = max(each.ended for each in own) - min(each.began for each in own)
            print(f"{stage}: {sum(each.has_passed for each in own)} of {len(own)} passed, in {seconds:.0f} s")
        if failed := [f"{each.case.stage}/{each.case.name}" for each in outcomes if not each.has_passed]:
            raise CasesFailed(f"These cases failed: {', '.join(failed)}. Their whole logs are in {folder}.")


@contextmanager
def _checking(out: Path, remark: str = "") -> Iterator[Path]:
    """Start the report with the installation, and yield a scratch folder on the disk that real runs use."""
    folder, began = checkpoint_root() / f".smoke-{uuid.uuid4().hex[:8]}", time.monotonic()
    with reported(out, folder):
        _check_installation()
        yield folder
        print(f"All checks passed{remark}. They took {time.monotonic() - began:.0f} s.")


def _print_ok(what: str) -> None:
    print(PASSED + what, flush=True)


def _check_installation() -> None:
    print(f"    {platform.platform()}, Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores")
    print("    " + ", ".join(f"{name} {version}" for name, version in versions.versions().items()))
    for gpu in hardware.usable_gpus():
        print(f"    GPU {gpu.index}: {gpu.name}, {gpu.memory_bytes / 2**30:.1f} GiB, driver {gpu.driver}")
    environment.require_stack(hardware.device())
    _print_ok("versions and patches")
    if not grade(r"\boxed{\frac{6}{\sqrt{3}}}", r"2\sqrt{3}").correct:
        raise TandemError(f"The grader rejects a right answer. Remove the environment. {versions.REINSTALL}")
    _print_ok("grader")
