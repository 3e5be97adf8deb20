#!/usr/bin/env bash
# Usage: env/install.sh [DIR]               Make the environment, by default .venv. Safe to rerun or interrupt.
#        env/install.sh --pack PACK         Download all that it needs into that folder, and install nothing.
#        env/install.sh --from PACK [DIR]   Make the environment from that folder alone, without a network.
set -euo pipefail
# shellcheck source=env/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage="usage: env/install.sh [--from PACK] [DIR], or env/install.sh --pack PACK"
mode=""
if [[ ${1-} == --pack || ${1-} == --from ]]; then
    [[ -n ${2-} && ($1 == --from || $# == 2) ]] || fail "$usage"
    mode=$1 PACK=$(realpath -m "$2")
    shift 2
fi
[[ $# -le 1 && ${1-} != -* ]] || fail "$usage"
[[ $(uname -sm) == "Linux x86_64" ]] || fail "the locked packages are for Linux on x86-64, and this is $(uname -sm)."
no_python="uv could not find or fetch Python $PYTHON_VERSION. Install it, then run this again."

if [[ $mode == --pack ]]; then
    find_uv
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    "$UV" venv --quiet --seed --python "$PYTHON_VERSION" "$scratch" || fail "$no_python"
    UV=$UV PYTHONPATH=$ROOT/src "$scratch/bin/python" -m tandem_rlvr.stack.install --pack "$PACK"
    # A Python that uv has fetched can be moved, and the other machine could not fetch it.
    python_home=$(realpath "$("$scratch/bin/python" -c 'import sys; print(sys.base_prefix)')")
    if [[ $(dirname "$python_home") == "$(realpath -m "$("$UV" python dir)")" ]]; then
        mkdir -p "$PACK/python"
        cp -a "$python_home" "$PACK/python/"
    fi
    echo "Packed. Install from it with: bash env/install.sh --from $PACK"
    exit
fi

VENV=$(realpath -m "${1:-$ROOT/.venv}")
STAMP=$VENV/.tandem-installed
from_pack=() only_wheels=()
if [[ $mode == --from ]]; then
    [[ -f $PACK/pack.json && -x $PACK/uv ]] || fail "$PACK is no whole pack. Write one with: bash env/install.sh --pack DIR"
    UV=$PACK/uv from_pack=(--from "$PACK") only_wheels=(--no-index --find-links "$PACK/wheels")
    export UV_OFFLINE=1
    for python_home in "$PACK"/python/*/; do
        target=$("$UV" python dir)/$(basename "$python_home")
        [[ ! -d $python_home || -e $target ]] || { mkdir -p "$(dirname "$target")" && cp -a "$python_home" "$target"; }
    done
fi

mkdir -p "$VENV"
if [[ ! -e $VENV/pyvenv.cfg && ! -e $VENV/.tandem-lock && -n $(ls -A "$VENV") ]]; then
    fail "$VENV holds other files and is no virtual environment. Name a new or empty folder."
fi
exec 9>"$VENV/.tandem-lock"
flock --nonblock 9 || { echo "Waiting for another install into $VENV"; flock 9; }
rm -f "$STAMP"

[[ $mode == --from ]] || find_uv
if ! "$VENV/bin/python" -c '' 2>/dev/null; then
    "$UV" venv --quiet --allow-existing --python "$PYTHON_VERSION" "$VENV" || fail "$no_python"
fi
"$UV" pip install --quiet --python "$VENV/bin/python" --no-deps "${only_wheels[@]}" --editable "$ROOT"
UV=$UV "$VENV/bin/python" -m tandem_rlvr.stack.install "${from_pack[@]}"
install_fingerprint >"$STAMP"
echo "Installed into $VENV. Check it with: python env/smoke.py"
