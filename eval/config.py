#!/usr/bin/env python3
"""The evaluation protocol. Import it, or run it to see the values.

The decoding is defined once, in src/tandem_rlvr/core/writing/generation.py, and training's validation uses it too.
The rest is in src/tandem_rlvr/evaluation/protocol.py.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
from tandem_rlvr.evaluation.protocol import CONTEXT_MARGIN, CONTEXT_TOKENS, MAX_ROUNDS, SAMPLES, SAMPLING, SEED

if __name__ == "__main__":
    print(f"{SAMPLING=}\n{SAMPLES=}\n{SEED=}\n{CONTEXT_TOKENS=}\n{CONTEXT_MARGIN=}\n{MAX_ROUNDS=}")
