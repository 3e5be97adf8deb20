#!/usr/bin/env bash
# Usage: env/test.sh [--fast | --full] [pytest arguments]
#   --fast    pure logic only
#   (none)    also real vLLM, verl and a browser
#   --full    also the further real-stack scenarios
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

case ${1-} in
    --fast) selection=(-m "not stack and not full") && shift ;;
    --full) selection=() && shift ;;
    *) selection=(-m "not full") ;;
esac
# Tests of logic go beside those that start engines, which take turns (tests/conftest.py).
(($#)) || selection+=(--numprocesses 2 --dist loadgroup)
require_environment
cd "$ROOT"
exec "$ENV_BIN/python" -m pytest "${selection[@]}" "$@"
