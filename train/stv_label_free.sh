#!/usr/bin/env bash
# STV without answers: the generator's majority is the label, and one of its solutions the reference.
# See docs/VERIFIERS.md. Settings are variables (docs/TRAINING.md); further arguments go to verl as overrides.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem train stv_label_free "$@"
