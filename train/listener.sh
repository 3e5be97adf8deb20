#!/usr/bin/env bash
# GRPO with a bonus for responses that a frozen junior can follow: recipe.bonus=takeover or cross_entropy.
# Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train listener "$@"
