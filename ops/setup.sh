# shellcheck shell=bash
# What ops/test and ops/demo share. Sourcing it changes to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
venv=$PWD/.venv

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

find_python() {
    local name
    for name in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    die "found no Python 3.11 or later; install one, or name it in PYTHON"
}

make_venv() {
    local python
    python=$(find_python) || exit
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        "$python" ops/provision.py venv ||
            die "this Python cannot make environments; install its venv package, such as python3-venv"
    fi
    echo "Making the environment in .venv" >&2
    "$python" -m venv "$venv" || die "cannot make .venv; if it is left from another Python, delete it"
}

# Makes .venv with the extra $1, demo or dev, and puts it first on PATH. It never removes an environment.
use_environment() {
    local extra=$1 stamp=$venv/installed wanted installed=
    [[ -x $venv/bin/python && -x $venv/bin/pip ]] || make_venv
    wanted="$(cksum <pyproject.toml) $PWD"
    [[ -f $stamp ]] && installed=$(<"$stamp")
    # The dev extra includes the demo's.
    if [[ $installed != "$extra $wanted" && $installed != "dev $wanted" ]]; then
        echo "Installing Roundsman with its $extra extra into .venv" >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$extra]" >&2 ||
            die "pip could not install the project; its reason is above"
        echo "$extra $wanted" >"$stamp"
    fi
    export PATH=$venv/bin:$PATH
}

# Puts a program on PATH, installing it first if need be, or fails. The names are those in ops/provision.py.
provide() {
    local found
    found=$(PATH=$PATH:/usr/sbin:/sbin "$venv/bin/python" ops/provision.py "$1") || return
    PATH+=:${found%/*}
    if [[ $1 == redis ]]; then
        export TEST_REDIS_SERVER=${TEST_REDIS_SERVER:-$found}
    fi
}

# As `provide`, for programs that the script cannot do without.
need() {
    local name
    for name; do
        provide "$name" ||
            die "$name is missing, and cannot be installed without a password; install it and run this again"
    done
}
