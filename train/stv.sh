#!/usr/bin/env bash
# STV: train a verifier from its own self with a reference solution.
# See docs/VERIFIERS.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train stv "$@"
