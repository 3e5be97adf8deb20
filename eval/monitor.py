#!/usr/bin/env python3
"""Measure how well a junior catches mistakes in the senior's texts. Runs `tandem eval monitor`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.stack.scripts import run_tandem

if __name__ == "__main__":
    run_tandem("eval", "monitor")
