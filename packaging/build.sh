#!/usr/bin/env bash
# build.sh deb|rpm: a package for the Slurm release whose headers are in SLURM_INCLUDE, in ./dist or DIST.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../tests/lab/common.sh"

include=${SLURM_INCLUDE:-/usr/include}
dist=${DIST:-$repository/dist}
need_builder
[ "$include" != /usr/include ] || [ -e "$include/slurm/spank.h" ] || need_packages libslurm-dev
number=$(sed -n 's/^#define SLURM_VERSION_NUMBER *//p' "$include"/slurm/*.h)
[ -n "$number" ] || die "$include/slurm holds no Slurm headers"
slurm=$(printf '%d.%02d' $((number >> 16)) $((number >> 8 & 255)))
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"

stage() {
    make -s -C "$repository" install DESTDIR="$work/root" PREFIX=/usr PLUGINDIR="$1" GLIBC="$oldest_glibc" SLURM_INCLUDE="$include"
    install -D -m 644 "$repository/packaging/logrotate" "$work/root/etc/logrotate.d/memprofile"
    gzip -9n "$work"/root/usr/share/man/man1/*
}

case $1 in
deb)
    stage "/usr/lib/$(uname -m)-linux-gnu/slurm-wlm"
    mv "$work"/root/usr/share/zsh/{site-functions,vendor-completions}
    install -D -m 644 /dev/stdin "$work/root/DEBIAN/control" <<CONTROL
Package: memprofile
Version: $version+slurm$slurm
Architecture: $(dpkg --print-architecture)
Maintainer: The memprofile developers
Section: admin
Priority: optional
Depends: libc6 (>= $oldest_glibc)
Suggests: slurm-client
Description: memory profiler for Slurm jobs
 A SPANK plugin for Slurm $slurm, and the command that reads its reports.
 The plugin does nothing until plugstack.conf names it.
CONTROL
    echo /etc/logrotate.d/memprofile >"$work/root/DEBIAN/conffiles"
    chmod 755 "$work/root"
    dpkg-deb --root-owner-group -Zgzip --build "$work/root" "$dist"
    ;;
rpm)
    need_packages rpm
    stage /usr/lib64/slurm
    rpmbuild --quiet -bb --nodeps --define "_topdir $work" --define "_dbpath $work/db" --define "_libdir /usr/lib64" \
        --define "__os_install_post %{nil}" \
        --define "slurm_release $slurm" --define "staged $work/root" "$repository/packaging/memprofile.spec"
    cp -v "$work"/RPMS/*/*.rpm "$dist"
    ;;
*) die "usage: build.sh deb|rpm" ;;
esac
