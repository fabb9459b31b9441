#!/usr/bin/env bash
# run.sh [TEST...]: tests the attribution to code natively. PYTHONS names further interpreters to try.
# run.sh bench [PART...]: its benchmark. The parts are lines, cost and bounds; docs/code.md explains them.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../lab/common.sh"
cd "$repository/tests/code"

need_packages build-essential gfortran mpich libmpich-dev perl
need_tools pandas==3.1.2
profile=${LAB_PROFILE:-lab}
need_builder
(cd "$repository" && cargo zigbuild --quiet --locked --profile "$profile" --target "$triple.$oldest_glibc" --package memprofile)
export MEMPROFILE=$target/$triple/$profile/memprofile

if [ "${1:-}" = bench ]; then
    need_packages heaptrack time
    need_tools memray==1.21.0
    exec "$tools/bin/python" -B bench.py "${@:2}"
fi
exec "$tools/bin/python" -B -m unittest --verbose "${@:-test_code}"
