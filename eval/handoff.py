#!/usr/bin/env python3
"""Score a senior that takes turns with a junior. Runs `tandem eval handoff`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.stack.scripts import run_tandem

if __name__ == "__main__":
    run_tandem("eval", "handoff")
