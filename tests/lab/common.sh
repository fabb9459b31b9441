# shellcheck shell=bash disable=SC2034
# Shared by the lab's scripts: where things are cached, and what each configuration is made of.

lab=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repository=$(cd "$lab/../.." && pwd)
cache=${MEMPROFILE_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/memprofile-lab}
target=${CARGO_TARGET_DIR:-$repository/target}
tools=$cache/tools
PATH=$tools/bin:$PATH:/usr/sbin:/sbin

configurations=(native 22.05-v1 22.05-v2 24.11 26.05 linux-5.10)

say() { printf '==> %s\n' "$*" >&2; }
die() {
    printf 'lab: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo env "PATH=$PATH" "$@"; fi
}

# Sets suite, kernel (a glob for its version), cgroup and init.
describe_configuration() {
    init=plain
    case $1 in
    native) suite=bookworm kernel='' cgroup=none ;;
    22.05-v1) suite=bookworm kernel='6.*' cgroup=v1 ;;
    22.05-v2) suite=bookworm kernel='6.*' cgroup=v2 ;;
    linux-5.10) suite=bookworm kernel='5.10.*' cgroup=v2 ;;
    24.11) suite=trixie kernel='*' cgroup=v2 init=systemd ;;
    26.05) suite=forky kernel='*' cgroup=v2 ;;
    *) die "no configuration '$1'; choose from: ${configurations[*]}" ;;
    esac
}

# The recipe's checksum is in the name, so that changing it builds a new guest.
guest_folder() {
    echo "$cache/$1-$(sha256sum <"$lab/build-guest.sh" | cut -c1-8)"
}

# Installs the Debian packages that are missing, and says which.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        die "the lab sets itself up only on Debian and Ubuntu. It needs apt, and their packages $*"
    fi
    local package missing=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    say "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs pinned packages from PyPI into the lab's own environment.
need_tools() {
    local stamp
    stamp=$tools/installed-$(cksum <<<"$*" | cut -d' ' -f1)
    [ ! -e "$stamp" ] || return 0
    need_packages python3-venv
    say "Installing $* into $tools"
    [ -x "$tools/bin/pip" ] || /usr/bin/python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "$@"
    touch "$stamp"
}

# What is built for the guests and for packages runs on RHEL 8's glibc, whatever the host has.
oldest_glibc=2.28
triple=$(uname -m)-unknown-linux-gnu

need_builder() {
    command -v cargo >/dev/null || die "cargo is missing; install Rust from https://rustup.rs"
    need_packages build-essential libclang-dev
    need_tools cargo-zigbuild==0.24.1 ziglang==0.15.2
}

need_lab() {
    [ "$(uname -m)" = x86_64 ] || die "the lab's guests are x86-64, and so must the host be"
    need_packages qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs
    need_builder
}

# Cargo's progress is for a person at a terminal.
[ -t 2 ] || export CARGO_TERM_QUIET=true
