#!/usr/bin/env bash
# Tandem GRPO: the senior and a frozen junior write each rollout in turns; only senior tokens train.
# Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train tandem_grpo "$@"
