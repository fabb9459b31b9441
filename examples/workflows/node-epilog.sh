#!/bin/bash
# For Epilog= in slurm.conf: notes each job that had a kill. It always exits 0, as a failure would drain the node.
export PATH=/usr/local/bin:/usr/bin:/bin
report=$(timeout 10 memprofile report --env 2>/dev/null) || exit 0
eval "$report"
if [ "${MEMPROFILE_OOM_KILLS:-0}" -gt 0 ]; then
    printf 'job=%q user=%q kills=%q exit=%q next=%q\n' "$SLURM_JOB_ID" "$SLURM_JOB_USER" "$MEMPROFILE_OOM_KILLS" \
        "$MEMPROFILE_EXIT_CODE" "$MEMPROFILE_SUGGESTED_OPTION" >>/var/log/oom-jobs.log
fi
exit 0
