#!/usr/bin/env bash
# Records tests/fixtures/tapes anew: the Samples of a few jobs on real kernels, which core/src/track/replay_tests.rs replays.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/common.sh"

for configuration in 22.05-v1 26.05; do
    LAB_OUT=$repository/tests/fixtures/tapes "$lab/run.sh" "$configuration" 'exec /lab/guest/tapes.sh'
done
