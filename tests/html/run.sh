#!/usr/bin/env bash
# run.sh [lint]: tests the HTML report in headless Chromium, or lints and type-checks its scripts.
# SCREENSHOTS=DIR keeps a picture of each page.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. "$(dirname "$0")/../lab/common.sh"
cd "$repository/tests/html"

command -v npm >/dev/null || need_packages nodejs npm
[ node_modules -nt package-lock.json ] || npm ci --silent --no-audit --no-fund

if [ "${1:-}" = lint ]; then
    node_modules/.bin/tsc
    cd "$repository"
    exec tests/html/node_modules/.bin/eslint --config tests/html/eslint.config.js report/src/views/html/scripts tests/html/*.js
fi

# What is embedded must be the pinned release.
for file in dist/uPlot.iife.min.js dist/uPlot.min.css LICENSE; do
    cmp "node_modules/uplot/$file" "$repository/report/src/views/html/vendor/${file#dist/}"
done

need_packages fonts-dejavu-core
if grep -q '^ID=ubuntu' /etc/os-release; then
    # Ubuntu has Chromium only as a snap.
    as_root env "PATH=$PATH" node_modules/.bin/playwright-core install-deps chromium-headless-shell
    node_modules/.bin/playwright-core install chromium-headless-shell
else
    need_packages chromium
    CHROMIUM=$(command -v chromium)
    export CHROMIUM
fi
(cd "$repository" && cargo build --quiet --locked --bins --example generate)
PATH=$target/debug:$target/debug/examples:$PATH node --test --test-reporter=spec page.test.js
