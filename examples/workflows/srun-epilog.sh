#!/bin/bash
# For srun --epilog: one line for each step, in memory.tsv.
report=$(memprofile report --env) || exit 0
eval "$report"
printf '%s\t%s\t%s\t%s\t%s\n' "$MEMPROFILE_JOB" "$MEMPROFILE_REQUESTED_MB" "$MEMPROFILE_PEAK_MB" \
    "$MEMPROFILE_END_REASON" "$MEMPROFILE_SUGGESTED_OPTION" >>memory.tsv
