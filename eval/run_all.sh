#!/usr/bin/env bash
# Write the results that suit a run, such as solo, handoff and takeover, under RESULTS_ROOT/TAG. See eval/README.md.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem eval all "$@"
