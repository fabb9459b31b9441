"""Three arrays, filled as fast as numpy can, beside one that is only reserved."""

import time

import numpy as np

MIB = 1 << 17
reserved = np.zeros(2000 * MIB)
signal = np.ones(200 * MIB)  # holds 200
noise = np.full(500 * MIB, 0.5)  # holds 500
times = np.arange(100 * MIB)  # holds 100
time.sleep(0.3)
