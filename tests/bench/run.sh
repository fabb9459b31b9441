#!/usr/bin/env bash
# run.sh [PART...]: `make bench`. docs/performance.md explains the parts.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../lab/common.sh"
cd "$repository"

need_lab
need_packages sysstat time python3-numpy
need_tools psrecord==1.4 con-duct==0.23.0
if [ ! -x "$cache/prmon/bin/prmon" ]; then
    command -v micromamba >/dev/null || die "prmon comes from conda-forge; install micromamba"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$cache/prmon" prmon
fi
export LAB_PROFILE=${LAB_PROFILE:-release}
cargo zigbuild --quiet --locked --profile "$LAB_PROFILE" --target "$triple.$oldest_glibc" --package memprofile --bin memprofile
cargo zigbuild --quiet --locked --profile lab --target "$triple.$oldest_glibc" --package memprofile-cluster --bins
cargo zigbuild --quiet --locked --profile lab --target "$triple.$oldest_glibc" --package memprofile --examples
PATH=$target/$triple/$LAB_PROFILE:$target/$triple/lab:$target/$triple/lab/examples:$PATH:$cache/prmon/bin
exec /usr/bin/python3 -B tests/bench/bench.py "$@"
