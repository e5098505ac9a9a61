# Sourced by the scripts in this folder.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

fail() {
    say "$*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# as_root PURPOSE COMMAND...: says what it is about to do before sudo can ask for a password.
as_root() {
    local purpose=$1
    shift
    if [ "$(id -u)" = 0 ]; then
        say "about to $purpose"
        "$@"
    elif have sudo; then
        say "using sudo to $purpose"
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    else
        fail "root is needed to $purpose, and there is no sudo. Install sudo, or run this as root."
    fi
}

apt_install() {
    [ $# -gt 0 ] || return 0
    have apt-get || fail "there is no apt-get here. Install your system's packages for: $*"
    # One dead third-party source fails the update, yet leaves the distribution's lists usable.
    as_root "install the system packages $*" env DEBIAN_FRONTEND=noninteractive sh -c '
        apt-get update -qq
        apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"' sh "$@" </dev/null >&2
}
