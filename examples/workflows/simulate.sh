#!/bin/bash
#SBATCH --mem=200M --open-mode=append
#SBATCH --mem-profile-signal=USR1@80 --mem-profile-oom=retry
srun python3 simulate.py
