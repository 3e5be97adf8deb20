#!/usr/bin/env bash
# The control: plain GRPO, with the model writing each rollout alone.
# Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train vanilla_grpo "$@"
