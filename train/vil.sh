#!/usr/bin/env bash
# ViL: train a generator on the feedback of VERIFIER_MODEL, such as a run of train/stv.sh.
# See docs/VERIFIERS.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train vil "$@"
