#!/usr/bin/env bash
# RL Tango: train a generator and a verifier of its steps, in turns.
# See docs/TANGO.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train tango "$@"
