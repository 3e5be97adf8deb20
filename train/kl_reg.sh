#!/usr/bin/env bash
# The control with a KL term towards the base model. Needs KL_COEF, such as 0.001.
# Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train kl_reg "$@"
