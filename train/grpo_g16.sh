#!/usr/bin/env bash
# The control with 16 rollouts a problem, which matches tandem's two forward passes for each token.
# Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train grpo_g16 "$@"
