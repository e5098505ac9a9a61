# Sourced by the scripts in this folder.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

fail() {
    say "$*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# -I: the current folder may be someone's repository, and nothing in it may run outside a sandbox.
new_enough() { "$1" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# stop_keeper FOLDER: has the keeper of a private engine or cluster clean up, or does so itself if none started.
stop_keeper() {
    touch "$1/stop"
    if [ -e "$1/log" ]; then
        timeout 120 sh -c 'while [ -e "$1" ]; do sleep 0.1; done' sh "$1" || say "could not remove $1"
    else
        rm -r "$1"
    fi
}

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

# bootstrap PURPOSE OPTION...: prints a tar archive of this machine's distribution, made by mmdebstrap from this
# machine's own apt sources. The archive names no mirror and no proxy.
bootstrap() {
    local purpose=$1 sources=() options=() file proxy
    shift
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
        if grep -qsE '^\s*(deb\s|Types:)' "$file"; then sources+=("$file"); fi
    done
    [ ${#sources[@]} -gt 0 ] || mapfile -t sources < <(find /etc/apt/sources.list.d -name '*.list' -o -name '*.sources')
    while read -r proxy; do
        options+=(--aptopt "$proxy")
    done < <(apt-config dump | grep -iE '^Acquire::https?::Proxy' || true)

    have mmdebstrap || apt_install mmdebstrap
    as_root "$purpose" unshare --mount mmdebstrap --quiet --mode root --format tar --aptopt 'Acquire::Retries "3"' \
        --dpkgopt force-unsafe-io --dpkgopt 'path-exclude=/usr/share/doc/*' \
        --dpkgopt 'path-exclude=/usr/share/locale/*' --dpkgopt 'path-exclude=/usr/include/*' "${options[@]}" "$@" \
        --customize-hook 'cd "$1/etc/apt" && rm -f sources.list sources.list.d/* apt.conf.d/99mmdebstrap' \
        --skip cleanup/apt/lists --customize-hook 'find "$1/var/lib/apt/lists" -type f -delete' \
        "$(. /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")" - "${sources[@]}" </dev/null
}
