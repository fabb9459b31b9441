#!/usr/bin/env bash
# accuracy.sh [CONFIGURATION...]: `make accuracy`.
set -euo pipefail

[ $# != 0 ] || set -- 26.05 native
for configuration; do
    "$(dirname "$0")/run.sh" "$configuration" accuracy
done
