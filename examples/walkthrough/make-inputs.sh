#!/bin/bash
# Two weeks' samples. The files are sparse, so they take no room.
mkdir -p week1 week2
sample=0
for size in 15 22 30 90 45; do
    sample=$((sample + 1))
    truncate --size=${size}M week1/$sample.seq
    truncate --size=$((size * 3 / 2))M week2/$sample.seq
done
