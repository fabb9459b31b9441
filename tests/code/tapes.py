"""Records what attribution is told about a few programs, while every CPU is busy."""

import gzip
import sys
from pathlib import Path

from desk import busy_cpus, the_desk

desk = the_desk()
with busy_cpus():
    for source in ["reuse.py", "graph.py", "results.py", "cells.R", "matrices.jl"]:
        tape = desk.new_folder() / "tape"
        desk.profile(desk.command(source), ["env", f"MEMPROFILE_TAPE={tape}"])
        Path(sys.argv[1], f"{source}.jsonl.gz").write_bytes(gzip.compress(tape.read_bytes(), mtime=0))
