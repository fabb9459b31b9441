#!/bin/bash
# The demo, as an ordinary user would type it.
set -e
[ "$(id -un)" = alice ] || { chown alice /lab/out && exec runuser -u alice -- "$0"; }
cd /home/alice
cp /lab/examples/demo/* .

echo '$ sbatch normalize.sh'
job=$(sbatch --parsable normalize.sh)
touch "slurm-$job.out"
tail -n +1 -f "slurm-$job.out" &
while [ -n "$(squeue --noheader --jobs "$job")" ]; do sleep 2; done
kill $!

printf '\n$ memprofile report %s\n' "$job"
memprofile report "$job"
memprofile report "$job" --html /lab/out/report.html
cp -r "slurm-$job.out" "memprofile-$job" /lab/out
