# shellcheck shell=bash
# What a job's script does to the stand-in in nvml.c, and how it waits for the recorder.
state=${NVML_STAND_IN:-/run/nvml-stand-in}

# use DEVICE MIB [KIND [PID]]
use() { echo "use $1 ${4:-$$} $2 ${3:-compute}" >>"$state"; }

until_true() {
    until "$@"; do
        [ $SECONDS -lt 200 ] || { echo "gave up on: $*" >&2 && exit 99; }
        sleep 0.1
    done
}

# Until the job's own report, or the stand-in's log, has a line that matches.
await() { until_true reports "$1"; }
await_log() { until_true grep -qs "$1" "$state.log"; }

# The report lists the job's command lines, so the pattern must be in none of them.
reports() {
    { memprofile report && memprofile export && memprofile export --processes; } 2>/dev/null |
        grep -E -f <(echo "$1") >/dev/null
}

# Until the GPUs have been watched for most of the step's time, and for more than 2 s.
await_watch() { until_true is_watched; }
is_watched() {
    memprofile report --json 2>/dev/null | python3 -c 'import json, sys
step = json.load(sys.stdin)["steps"][0]["nodes"][0]["details"]
sys.exit(step["gpus"]["watched_seconds"] < max(2, 0.8 * step["totals"]["t"]))' 2>/dev/null
}
