#!/bin/bash
#SBATCH --array=1-3 --cpus-per-task=2 --mem=100M --open-mode=append
#SBATCH --mem-profile-oom=retry
set -e
sample=$SLURM_ARRAY_TASK_ID

mkdir "lock-$sample"
trap 'rmdir "lock-$sample"' EXIT

srun ./align "$sample"
srun ./count "$sample"
touch "done-$sample"
