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

# Sets suite, kernel (a glob for its version) and cgroup.
describe_configuration() {
    case $1 in
    native) suite=bookworm kernel='' cgroup=none ;;
    22.05-v1) suite=bookworm kernel='6.*' cgroup=v1 ;;
    22.05-v2) suite=bookworm kernel='6.*' cgroup=v2 ;;
    linux-5.10) suite=bookworm kernel='5.10.*' cgroup=v2 ;;
    24.11) suite=trixie kernel='*' cgroup=v2 ;;
    26.05) suite=forky kernel='*' cgroup=v2 ;;
    *) die "no configuration '$1'; choose from: ${configurations[*]}" ;;
    esac
}

# The recipe's checksum is in the name, so that changing it builds a new guest.
guest_folder() {
    echo "$cache/$1-$(sha256sum <"$lab/build-guest.sh" | cut -c1-8)"
}
