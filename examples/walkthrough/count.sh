#!/bin/bash
#SBATCH --job-name=count --mem-profile=1s
srun python3 count.py "$1/$SLURM_ARRAY_TASK_ID.seq"
