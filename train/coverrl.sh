#!/usr/bin/env bash
# CoVerRL: without answers, one model learns to solve, to verify and to revise.
# See docs/LABEL_FREE.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train coverrl "$@"
