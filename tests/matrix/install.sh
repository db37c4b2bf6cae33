# shellcheck shell=bash
# What the variants need, installed under .tools/matrix and .venv-*. Each function does nothing when its part is there.

tools=$PWD/.tools/matrix

# What is installed holds its own path, so a checkout that has moved installs it anew.
is_installed() { [[ -f $1/installed && $(<"$1/installed") == "$1 $2" ]]; }
mark_installed() { echo "$1 $2" >"$1/installed"; }

# from_conda NAME PACKAGE...
from_conda() {
    local home=$tools/$1 conda
    shift
    is_installed "$home" "$*" && return
    conda=$(command -v micromamba mamba conda | head -1) || true
    [[ -n $conda ]] || die "$* comes from conda-forge; put micromamba, mamba or conda on PATH"
    echo "Installing $* from conda-forge" >&2
    rm -rf "$home"
    "$conda" create --quiet --yes --prefix "$home" --override-channels --channel conda-forge "$@" >/dev/null
    mark_installed "$home" "$*"
}

# Debian's RabbitMQ and its Erlang are unpacked and not installed, which needs no root and starts no service.
debians_rabbitmq() {
    local home=$tools/rabbitmq-debian erlang package
    is_installed "$home" rabbitmq-server && return
    command -v apt-get >/dev/null || die "the variant rabbitmq needs apt-get; the variant quorum does not"
    echo "Unpacking Debian's rabbitmq-server" >&2
    rm -rf "$home"
    mkdir -p "$home"/{bin,debs,lists/partial}
    local apt=(-qq -o "Dir::State::Lists=$home/lists" -o "Dir::Cache=$home/debs" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${apt[@]}" update || true
    erlang=$(apt-cache "${apt[@]:1}" depends --recurse --important rabbitmq-server | grep -E '^erlang-' | grep -v hipe)
    # shellcheck disable=SC2086
    (cd "$home/debs" && apt-get "${apt[@]}" download rabbitmq-server $erlang)
    for package in "$home"/debs/*.deb; do
        dpkg-deb --extract "$package" "$home"
    done
    rm -rf "${home:?}"/{debs,lists}
    sed -i "s|ROOTDIR=/usr/lib/erlang|ROOTDIR=$home/usr/lib/erlang|" "$home/usr/lib/erlang/bin/erl"
    ln -s ../usr/lib/rabbitmq/bin/rabbitmq-{env,server} ../usr/bin/{epmd,erl} "$home/bin/"
    mark_installed "$home" rabbitmq-server
}

# environment NAME PYTHON [REQUIREMENT...]: Roundsman and what the acceptance tests import.
environment() {
    local home=$PWD/.venv-$1 python=$2 wanted
    shift 2
    wanted="$(cksum <pyproject.toml) $*"
    is_installed "$home" "$wanted" && return
    echo "Making the environment in ${home##*/}" >&2
    "$home/bin/python" -m pip --version &>/dev/null || "$python" -m venv --clear "$home"
    "$home/bin/python" -m pip install --quiet --quiet --disable-pip-version-check \
        --editable ".[flower]" gevent hypothesis msgpack pytest pytest-timeout pytest-xdist "$@"
    mark_installed "$home" "$wanted"
}

# Celery 5.4 with redis-py 6.4 in .venv-oldest, and Redis 6.2 as the tests' server.
use_oldest() {
    from_conda redis-6.2 redis-server=6.2
    environment oldest "$PWD/.venv/bin/python" 'celery==5.4.*' 'kombu==5.4.*' 'redis==6.4.*' \
        'pydantic==2.7.*' 'pydantic-settings==2.2.*'
    export TEST_REDIS_SERVER=$tools/redis-6.2/bin/redis-server
}
