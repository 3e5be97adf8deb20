#!/usr/bin/env bash
# Usage: env/test.sh [--fast | --full] [pytest arguments], or env/test.sh --gpu [STAGE...]
#   --fast    pure logic only
#   (none)    also real vLLM, verl and a browser
#   --full    also the further real-stack scenarios
#   --gpu     on one GPU and without pytest or a download: engines, run, recipes, size (docs/INSTALL.md)
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

case ${1-} in
    --gpu)
        shift
        command -v nvidia-smi >/dev/null || fail "--gpu needs a GPU, and there is no nvidia-smi. On a CPU: tandem smoke --stages"
        export TANDEM_DEVICE=gpu
        run_tandem smoke --stages "$@"
        ;;
    --fast) selection=(-m "not stack and not full") && shift ;;
    --full) selection=() && shift ;;
    *) selection=(-m "not full") ;;
esac
# Tests of logic go beside those that start engines, which take turns (tests/conftest.py).
(($#)) || selection+=(--numprocesses 2 --dist loadgroup)
require_environment
cd "$ROOT"
exec "$ENV_BIN/python" -m pytest "${selection[@]}" "$@"
