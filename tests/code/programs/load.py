"""The kernel fills an array from a file, where an unprivileged profiler gets no page faults."""

import time

import numpy as np

weights = np.ones(120 << 17)  # holds 120
genotypes = np.fromfile("/dev/zero", dtype="u1", count=450 << 20)  # holds 450
time.sleep(0.3)
