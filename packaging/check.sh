#!/usr/bin/env bash
# check.sh rpm: checks its contents, its dependencies and its glibc symbols.
# check.sh installs: installs the wheel, and from git without Slurm.
# The deb is tested by installing it in a guest.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../tests/lab/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
passes() {
    if "${@:2}" >/dev/null; then echo "test packaging: $1 ... ok"; else die "packaging: $1 ... FAILED"; fi
}
lacks() { ! grep -E "$1" <<<"$2" >&2; }

check_rpm() {
    need_lab
    need_packages rpm cpio binutils logrotate
    "$lab/build-guest.sh" bookworm
    # The release profile differs only in optimization and overflow checks, and would take minutes more.
    PROFILE=lab SLURM_INCLUDE=$(guest_folder bookworm)/root/usr/include DIST=$work "$repository/packaging/build.sh" rpm >/dev/null
    ask_rpm() { rpm --dbpath "$work/db" -qp "$@" "$work"/*.rpm; }
    version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
    passes "the rpm's version names ours and Slurm's" test "$(ask_rpm --qf '%{VERSION}-%{RELEASE}')" = "$version-1.slurm22.05"
    files=$(ask_rpm --list)
    for file in bin/memprofile lib64/slurm/memprofile.so man1/memprofile-run.1.gz completions/memprofile memprofile/plugstack.conf \
        logrotate.d/memprofile; do
        passes "the rpm holds $file" grep "/$file\$" <<<"$files"
    done
    passes "the rpm activates nothing" lacks '^/etc/slurm' "$files"
    requirements=$(ask_rpm --requires)
    passes "the rpm requires libc" grep libc.so.6 <<<"$requirements"
    passes "the rpm requires only glibc and bash" lacks . "$(grep -vE '^(rpmlib|config\(memprofile\)|/bin/bash|rtld|ld-linux|lib(c|m|dl|pthread|rt|util)\.so)' <<<"$requirements")"

    (cd "$work" && rpm2cpio ./*.rpm | cpio --quiet -id)
    for file in usr/bin/memprofile usr/lib64/slurm/memprofile.so; do
        newest=$( (objdump -T "$work/$file" | grep -oP 'GLIBC_\K[0-9.]+' && echo "$oldest_glibc") | sort -V | tail -n 1)
        passes "$file asks for no glibc newer than $oldest_glibc" test "$newest" = "$oldest_glibc"
    done
    passes "the packaged plugin has no fault injection" lacks MEMPROFILE_FAULT "$(strings "$work/usr/lib64/slurm/memprofile.so")"

    echo '{}' >"$work/memprofile.jsonl"
    sed "s|/var/log|$work|" "$work/etc/logrotate.d/memprofile" >"$work/rotation"
    logrotate --force --state "$work/state" "$work/rotation"
    passes "logrotate moves the log aside" compgen -G "$work/memprofile.jsonl-2*"
}

check_installs() {
    need_packages git
    # Not the lab's profile, all of which maturin's linker settings would have built again.
    PROFILE=dev DIST=$work "$repository/packaging/wheel.sh" x86_64
    /usr/bin/python3 -m venv "$work/venv"
    pip_gives_a_working_run() {
        "$work/venv/bin/pip" install --quiet --disable-pip-version-check --force-reinstall "$@" &&
            (cd "$(mktemp -dp "$work")" && "$work/venv/bin/memprofile" run -- true && grep finished memprofile-run-*/report.txt)
    }
    PATH=/usr/bin:/bin passes "the wheel installs without Rust, and runs" pip_gives_a_working_run --no-index "$work"/*manylinux_2_28_x86_64.whl

    # A copy of the working tree, with any use of Slurm's headers or of libclang made to fail.
    mkdir -p "$work/source" "$work/poison/slurm"
    echo '#error' >"$work/poison/slurm/spank.h"
    git -C "$repository" ls-files -z --cached --others --exclude-standard | tar -C "$repository" --null -T - --ignore-failed-read -c | tar -x -C "$work/source"
    (
        cd "$work/source" && git init -q && git add -A && git -c user.name=test -c user.email=test commit -qm test
        cd "$work"
        export CPATH=$work/poison LIBCLANG_PATH=/nonexistent CARGO_TARGET_DIR=$target MATURIN_PEP517_ARGS='--profile dev'
        cargo install --quiet --locked --debug --git "file://$work/source" --root "$work/installed" memprofile
        passes "cargo install from git gives a working run" installed/bin/memprofile run -- true
        passes "pip install from git does too" pip_gives_a_working_run "git+file://$work/source"
    )
}

case ${1:-} in
rpm) check_rpm ;;
installs) check_installs ;;
*) die "usage: check.sh rpm|installs" ;;
esac
