#!/usr/bin/env bash
# A recipe's study on tiny models, on a CPU: tandem's (docs/RESULTS.md), `lookups` (docs/ENVIRONMENTS.md), `coverrl`
# (docs/LABEL_FREE.md), `stv` (docs/VERIFIERS.md) or `tango` (docs/TANGO.md). Run it again to resume.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem miniature "$@"
