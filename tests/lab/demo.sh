#!/usr/bin/env bash
# `make demo`: runs examples/demo on a throwaway Slurm, and leaves the job's files in ./demo.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/common.sh"

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
LAB_OUT=$out "$lab/run.sh" 22.05-v2 'exec /lab/guest/demo.sh'
mkdir -p "$repository/demo"
rm -rf "$repository/demo/memprofile-1"
cp -r "$out/." "$repository/demo"
say "The job's output, its folder and report.html are in $repository/demo"
