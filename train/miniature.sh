#!/usr/bin/env bash
# The study of docs/RESULTS.md: tandem, GRPO and a random reward on tiny models, on a CPU. Run it again to resume.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../env/common.sh"
run_tandem miniature "$@"
