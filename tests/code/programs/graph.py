"""A loop keeps a small array at each turn, as a loss keeps its graph."""

import time

import numpy as np

kept = []
for turn in range(100):
    kept.append(np.full(3 << 17, turn + 1.0))  # holds 300
    time.sleep(0.06)
