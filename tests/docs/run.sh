#!/usr/bin/env bash
# Runs the examples of docs/reports.md, and checks real reports against the JSON Schema and metrics with promtool.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../lab/common.sh"

need_tools pandas==3.1.2 duckdb==2.0.1 jsonschema==4.26.0
need_packages rsync
need_promtool
cd "$repository"
cargo build --quiet --locked
PATH=$target/debug:$PATH "$tools/bin/python" -B -m unittest --verbose tests/docs/test_docs.py
