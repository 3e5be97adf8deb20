# shellcheck shell=bash
# Sourced by every shell entry point: the checkout, the site's settings, uv and the environment.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034  # read by install.sh and lock.sh
PYTHON_VERSION=3.11
UV_VERSION=0.13.15

fail() {
    echo "error: $*" >&2
    exit 1
}

# Read train/env.sh, if there is one. A variable that the caller exported wins.
load_site_settings() {
    [[ -f $ROOT/train/env.sh ]] || return 0
    local name
    local -A callers=()
    for name in $(compgen -e); do callers[$name]=${!name}; done
    set -a
    # shellcheck source=/dev/null
    source "$ROOT/train/env.sh"
    set +a
    # An env.sh may extend the search paths, which every caller has set.
    unset 'callers[PATH]' 'callers[LD_LIBRARY_PATH]'
    for name in "${!callers[@]}"; do
        [[ ${!name-} == "${callers[$name]}" ]] || export "$name=${callers[$name]}"
    done
}

# Set UV to a private, pinned uv, or failing that to the one on PATH.
find_uv() {
    local tools=$ROOT/.tools/uv-$UV_VERSION staging
    UV=$tools/bin/uv
    [[ -x $UV ]] && return 0
    if python3 -m pip --version &>/dev/null; then
        mkdir -p "$ROOT/.tools"
        staging=$(mktemp -d "$tools.XXXXXX")
        python3 -m pip install --quiet --quiet --target "$staging" "uv==$UV_VERSION" ||
            fail "could not install uv with pip. Check the network, or pip's index settings."
        mv -T "$staging" "$tools"
    else
        UV=$(command -v uv) || fail "need pip or uv. Run: sudo apt-get install python3-pip"
    fi
}

# What an environment was built from; when this changes, it is installed again.
install_fingerprint() {
    cat "$ROOT"/env/requirements-*.txt "$ROOT"/third_party/patches/*.patch "$ROOT/pyproject.toml" | cksum
}

# Set ENV_BIN to the environment's bin folder, installing the default one if it is missing or out of date.
require_environment() {
    if [[ -n ${TANDEM_ENV_BIN-} ]]; then
        ENV_BIN=$TANDEM_ENV_BIN
        [[ -x $ENV_BIN/tandem ]] ||
            fail "TANDEM_ENV_BIN=$ENV_BIN has no tandem command. Run: bash env/install.sh $(dirname "$ENV_BIN")"
        return 0
    fi
    ENV_BIN=$ROOT/.venv/bin
    local stamp=$ROOT/.venv/.tandem-installed
    if [[ ! -f $stamp || $(<"$stamp") != "$(install_fingerprint)" ]]; then
        bash "$ROOT/env/install.sh" >&2
    fi
}

run_tandem() {
    require_environment
    exec "$ENV_BIN/tandem" "$@"
}

load_site_settings
