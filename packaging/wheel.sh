#!/usr/bin/env bash
# wheel.sh [ARCHITECTURE...]: the command as a wheel for each, in ./dist or DIST.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../tests/lab/common.sh"
cd "$repository"

need_builder
need_tools maturin==1.17.0

# Where rustup cannot add a target, its standard library is built from source, with conda-forge's copy of this Rust.
need_standard_library() {
    local version root
    if [ -d "$(rustc --print target-libdir --target "$1")" ]; then return; fi
    version=$(rustc --version | cut -d' ' -f2)
    root=$cache/rust-$version
    if [ ! -x "$root/bin/cargo" ]; then
        rustup target add "$1" && return
        command -v micromamba >/dev/null || die "Rust's standard library for $1 is missing; try: rustup target add $1"
        micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$root" "rust=$version" "rust-src=$version"
    fi
    export PATH=$root/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std
}

[ $# != 0 ] || set -- x86_64 aarch64
for architecture; do
    need_standard_library "$architecture-unknown-linux-gnu"
    maturin build --profile "${PROFILE:-release}" --zig --target "$architecture-unknown-linux-gnu" \
        --compatibility "manylinux_${oldest_glibc/./_}" --out "${DIST:-dist}"
done
