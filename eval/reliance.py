#!/usr/bin/env python3
"""Measure how much the senior's answer depends on its text. Runs `tandem eval reliance`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.stack.scripts import run_tandem

if __name__ == "__main__":
    run_tandem("eval", "reliance")
