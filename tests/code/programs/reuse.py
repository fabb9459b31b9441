"""A large temporary is freed, and the next lines get its addresses."""

import time

import numpy as np

MIB = 1 << 17
scratch = np.ones(400 * MIB)
total = scratch.sum()
del scratch
image = np.full(380 * MIB, total)  # holds 380
mask = np.ones(150 * MIB)  # holds 150
time.sleep(0.3)
