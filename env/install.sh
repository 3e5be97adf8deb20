#!/usr/bin/env bash
# Usage: env/install.sh [DIR]. Make the environment, by default .venv. Safe to rerun or interrupt.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ $# -le 1 && ${1-} != -* ]] || fail "usage: env/install.sh [DIR]"
[[ $(uname -sm) == "Linux x86_64" ]] || fail "the locked packages are for Linux on x86-64, and this is $(uname -sm)."
VENV=$(realpath -m "${1:-$ROOT/.venv}")
STAMP=$VENV/.tandem-installed

mkdir -p "$VENV"
if [[ ! -e $VENV/pyvenv.cfg && ! -e $VENV/.tandem-lock && -n $(ls -A "$VENV") ]]; then
    fail "$VENV holds other files and is no virtual environment. Name a new or empty folder."
fi
exec 9>"$VENV/.tandem-lock"
flock --nonblock 9 || { echo "Waiting for another install into $VENV"; flock 9; }
rm -f "$STAMP"

find_uv
if ! "$VENV/bin/python" -c '' 2>/dev/null; then
    "$UV" venv --quiet --allow-existing --python "$PYTHON_VERSION" "$VENV" ||
        fail "uv could not find or fetch Python $PYTHON_VERSION. Install it, then run this again."
fi
"$UV" pip install --quiet --python "$VENV/bin/python" --no-deps --editable "$ROOT"
UV=$UV "$VENV/bin/python" -m tandem_rlvr.stack.install
install_fingerprint >"$STAMP"
echo "Installed into $VENV. Check it with: python env/smoke.py"
