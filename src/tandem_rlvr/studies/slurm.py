"""A study as a Slurm array, with a job after it that writes the report."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.studies.runner import Study

# As train/slurm.sbatch, a task requeues itself before its time limit, and then resumes.
TASK = """#!/usr/bin/env bash
#SBATCH --job-name=tandem-study
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --mem=200G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -euo pipefail
cells=({cells})
{study} --cell "${{cells[SLURM_ARRAY_TASK_ID]}}" &
working=$!
trap 'kill -TERM "$working"; wait "$working" || true; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$working"
"""


def submit(study: Study, file: Path, options: Sequence[str]) -> None:
    """`options` are sbatch's, for the array. The report's job gets those that say where and for whom it runs."""
    if not shutil.which("sbatch"):
        raise TandemError("There is no sbatch on PATH. Without --slurm the study runs here.")
    study.prepare()
    study.check()
    names = [cell.name for cell in study.cells if not study.is_done(cell)]
    if not names:
        study.report()
        return
    command = shlex.join([sys.executable, "-P", "-m", "tandem_rlvr", "study", str(file), "--out", str(study.folder)])
    script, logs = study.folder / "slurm/array.sbatch", study.folder / "slurm"
    with replacing(script) as temporary:
        temporary.write_text(TASK.format(cells=shlex.join(names), study=command))
    array = _sbatch(f"--chdir={logs}", f"--array=0-{len(names) - 1}", *options, str(script))
    place = [option for option in options if option.startswith(("--account=", "--partition=", "--qos="))]
    after = [f"--dependency=afterok:{array}", "--kill-on-invalid-dep=yes", "--mem=16G", "--time=01:00:00"]
    report = _sbatch(f"--chdir={logs}", *after, *place, f"--wrap={command} --report")
    print(f"Submitted {len(names)} task(s) as job {array}, and the report as job {report}. Logs go to {logs}.")


def _sbatch(*arguments: str) -> str:
    ended = subprocess.run(["sbatch", "--parsable", *arguments], capture_output=True, text=True)
    if ended.returncode:
        raise TandemError(f"sbatch failed: {ended.stderr.strip()}")
    return ended.stdout.strip().partition(";")[0]
