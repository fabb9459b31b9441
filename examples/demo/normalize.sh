#!/bin/bash
#SBATCH --job-name=normalize --cpus-per-task=4 --mem-per-cpu=100M --mem-profile=1s

for organ in brain heart liver lung; do
    python3 norm.py "$organ.txt" &
done
wait
echo Done
