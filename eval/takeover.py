#!/usr/bin/env python3
"""Measure how often a junior finishes the senior's texts. Runs `tandem eval takeover`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.stack.scripts import run_tandem

if __name__ == "__main__":
    run_tandem("eval", "takeover")
