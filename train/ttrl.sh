#!/usr/bin/env bash
# TTRL: GRPO on agreement with the majority, without answers. With JUNIOR_MODEL, tandem without answers.
# See docs/LABEL_FREE.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train ttrl "$@"
