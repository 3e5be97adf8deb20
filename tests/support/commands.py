"""Running the product as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tandem_rlvr.core.locations import CHECKOUT

CASES = CHECKOUT / "tests/fixtures/cases"  # written for this project; its README says by whom
BIN = Path(sys.executable).parent


def environment(**variables):
    return os.environ | {"TANDEM_ENV_BIN": str(BIN)} | {name: str(value) for name, value in variables.items()}


def run(*command, timeout=600, cwd=CHECKOUT, **variables):
    arguments = [str(part) for part in command]
    return subprocess.run(
        arguments, env=environment(**variables), cwd=cwd, capture_output=True, text=True, timeout=timeout
    )


def succeed(*command, **variables):
    result = run(*command, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def fake_gpus(folder, monkeypatch, *gibibytes, used=0, capability=9.0, driver="580.95.05"):
    """Put an nvidia-smi on PATH that reports these GPUs."""
    rest = f"{used << 10}, {capability}, {driver}"
    gpus = "".join(f"{n}, GPU-{n}, Test GPU, {int(size * 1024)}, {rest}\\n" for n, size in enumerate(gibibytes))
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\nprintf '{gpus}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    for name in ("TANDEM_DEVICE", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
