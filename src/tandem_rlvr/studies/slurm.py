"""A study as a Slurm array, with a job after it that writes the report."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.locations import BUNDLE
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.studies.forecast import ArmForecast, print_forecast
from tandem_rlvr.studies.runner import Study

USUAL_GPUS, LEAST_MEMORY_GIB = 2, 64  # of a task. Evaluation has no estimate of its host memory
SITE_VARIABLES = ("JOB_SETUP", "JOB_PREFIX")  # which env/slurm_job.sh reads
JOB = """#!/usr/bin/env bash
#SBATCH --job-name=tandem-study
{directives}
set -euo pipefail
{site}
source {helpers}
prepare_job
{body}
"""
TASK_DIRECTIVES = ("--cpus-per-task=16", "--time=04:00:00", "--requeue", "--signal=B:USR1@180", "--open-mode=append")
SUBMIT = """#!/usr/bin/env bash
set -euo pipefail
array=$(sbatch --parsable {array})
report=$(sbatch --parsable "--dependency=afterok:${{array%;*}}" {report})
echo "Submitted {tasks} task(s) as job ${{array%;*}}, and the report as job ${{report%;*}}."
"""


def submit(study: Study, file: Path, options: Sequence[str], gpu_flags: Sequence[str]) -> None:
    """Fetch and check all that the tasks need, as their nodes will see it, and then submit them.

    `options` are sbatch's, for the array. The report's job gets those that say where and for whom it runs.
    """
    in_container = "APPTAINER_CONTAINER" in os.environ
    if not shutil.which("sbatch") and not in_container:
        raise TandemError("There is no sbatch on PATH. Without --slurm the study runs here.")
    asked_gpus, asked_memory = _resources_in(options)
    has_no_gpus = (
        study.spec.environment.get("TANDEM_DEVICE", read_variable("TANDEM_DEVICE")) == "cpu" or asked_gpus == 0
    )
    study.prepare()
    planned = ["--gpu-count", str(asked_gpus or 0), *gpu_flags]  # not this node's GPUs, which may be none
    arms = [arm for arm in study.check([] if has_no_gpus else planned, fetches=True) if arm.runs_left]
    if not arms:
        study.report()
        return
    print_forecast(arms, study.folder)
    requests = _requests(arms, 0 if has_no_gpus else asked_gpus, asked_memory, knows_gpus=bool(gpu_flags))
    script = _write_scripts(study, file, requests, options)
    if not shutil.which("sbatch"):
        print(f"This container has no sbatch. Outside it, run: bash {shlex.quote(str(script))}")
        return
    ended = subprocess.run(["bash", script], capture_output=True, text=True)
    if ended.returncode:
        raise TandemError(f"sbatch failed: {ended.stderr.strip()}")
    print(f"{ended.stdout.strip()} Logs go to {script.parent}.")


def _resources_in(options: Sequence[str]) -> tuple[int | None, float | None]:
    """Return the GPUs and the GiB of memory that sbatch's options ask for, each None if they do not say."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--gpus-per-node", "--gpus-per-task", "--gpus", "-G", dest="gpus")
    parser.add_argument("--gres", default="")
    parser.add_argument("--mem", default="")
    parser.add_argument("--mem-per-cpu", "--mem-per-gpu", dest="memory_in_parts")
    given, _ = parser.parse_known_args(options)
    asked = given.gpus or next((each for each in given.gres.split(",") if each.startswith("gpu")), None)
    count = asked and asked.rpartition(":")[2]
    gpus = None if not count else int(count) if count.isdigit() else 1
    if size := re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", given.mem, re.IGNORECASE):
        return gpus, int(size[1]) * 1024.0 ** ("KMGT".index(size[2].upper() or "M") - 2)
    return gpus, float("inf") if given.mem or given.memory_in_parts else None  # --mem=0 is all of a node's


def _requests(arms: Sequence[ArmForecast], gpus: int | None, memory: float | None, knows_gpus: bool) -> list[str]:
    """Refuse options that are too small for an arm. Return those to add for what the user has not stated."""
    trained = [(arm.arm, arm.training) for arm in arms if arm.training]
    for name, needs in trained:
        if gpus is not None and needs["gpus_per_node"] > gpus:
            raise TandemError(f"The arm {name} needs {needs['gpus_per_node']} GPU(s), and a task would have {gpus}.")
        if not needs["settings"]["tandem"]["check_fit"]:
            continue
        if memory is not None and needs["needs_gib"]["host memory"] > memory:
            raise TandemError(f"The arm {name} needs --mem={needs['job_memory_gib']}G, and a task has {memory:.0f}G.")
        if knows_gpus and needs["gpu_shortfalls"]:
            raise TandemError(f"The arm {name} does not fit these GPUs. {' '.join(needs['gpu_shortfalls'])}")
    most_gpus = max((needs["gpus_per_node"] for _, needs in trained), default=USUAL_GPUS)
    most_memory = max([LEAST_MEMORY_GIB, *(needs["job_memory_gib"] for _, needs in trained)])
    # With one GPU a task would take another profile than the one that was checked.
    for_gpus = [f"--gpus-per-node={max(most_gpus, USUAL_GPUS)}"] if gpus is None and most_gpus else []
    return for_gpus + ([f"--mem={most_memory}G"] if memory is None else [])


def _write_scripts(study: Study, file: Path, requests: Sequence[str], options: Sequence[str]) -> Path:
    """Write the two jobs' scripts, and return the script that submits them."""
    folder, names = study.folder / "slurm", [cell.name for cell in study.cells if not study.is_done(cell)]
    command = shlex.join([sys.executable, "-P", "-m", "tandem_rlvr", "study", str(file), "--out", str(study.folder)])

    def job(directives: Sequence[str], body: str) -> str:
        return JOB.format(
            directives="\n".join(f"#SBATCH {directive}" for directive in directives),
            site="\n".join(f"{name}={shlex.quote(os.environ.get(name, ''))}" for name in SITE_VARIABLES),
            helpers=shlex.quote(str(BUNDLE / "env/slurm_job.sh")),
            body=body,
        )

    task = f'cells=({shlex.join(names)})\nrun_until_time_limit {command} --cell "${{cells[SLURM_ARRAY_TASK_ID]}}"'
    place = [option for option in options if option.startswith(("--account=", "--partition=", "--qos="))]
    array = [f"--chdir={folder}", f"--array=0-{len(names) - 1}", *options, str(folder / "array.sbatch")]
    report = [f"--chdir={folder}", "--kill-on-invalid-dep=yes", *place, str(folder / "report.sbatch")]
    scripts = {
        "array.sbatch": job([*requests, *TASK_DIRECTIVES], task),
        "report.sbatch": job(["--mem=16G", "--time=01:00:00"], f"with_prefix {command} --report"),
        "submit.sh": SUBMIT.format(array=shlex.join(array), report=shlex.join(report), tasks=len(names)),
    }
    for name, text in scripts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text)
    return folder / "submit.sh"
