#!/usr/bin/env python3
"""Measure the junior's surprise at the senior's text. Runs `tandem eval legibility`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.stack.scripts import run_tandem

if __name__ == "__main__":
    run_tandem("eval", "legibility")
