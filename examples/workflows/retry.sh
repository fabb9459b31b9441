#!/bin/bash
# retry.sh SCRIPT [ARGUMENT...]: submits a job, and again with more memory each time it runs out.
more=()
for _ in 1 2 3; do
    job=$(sbatch --parsable --wait --mem-profile-oom=abort "${more[@]}" "$@")
    status=$?
    report=$(memprofile report "${job%;*}" --env) || exit
    eval "$report"
    [ "$MEMPROFILE_END_REASON" = oom ] || exit "$status"
    more=("$MEMPROFILE_SUGGESTED_OPTION")
done
exit 137
